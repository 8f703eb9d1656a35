"""The build hook for flash-attention's CK backend: build.py STEP REQUEST.json REPLY.json."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ckbuild import fast, first_use, wheels
from ckbuild.errors import CannotBuild, Unrecognized
from ckbuild.guards import add_guards
from ckbuild.options import Slice

LINK = "link.json"  # only the fast path leaves this for `assemble`


def describe(request: Mapping[str, Any], wanted: Slice) -> dict[str, Any]:
    add_guards(Path(request["source"], "csrc", "flash_attn_ck"))
    upstreams_way = (
        "building upstream's way, which takes hours: file by file, with every kernel for the "
        f"head sizes {', '.join(map(str, wanted.tiles))}, and no objects are kept"
    )
    if request["options"].get("builder") == "upstream":
        if first_use.is_partial(request["options"]):
            raise CannotBuild(
                "upstream's builder compiles every kernel, and none at first use",
                "leave out flash-attention.builder, or add --set flash-attention.kernels=all",
            )
        return {"notes": [upstreams_way]}
    try:
        reply, link = fast.describe(request, wanted)
    except Unrecognized as reason:
        return {"cautions": [f"the fast path does not fit this source ({reason}); {upstreams_way}"]}
    Path(request["work"], LINK).write_text(json.dumps(link), encoding="utf-8")
    return reply


def assemble(request: Mapping[str, Any], wanted: Slice) -> dict[str, Any]:
    link = Path(request["work"], LINK)
    if link.exists():
        return {"wheel": str(wheels.from_objects(request, wanted, json.loads(link.read_bytes())))}
    return {"wheel": str(wheels.upstreams_way(request, wanted))}


def main(step: str, request_file: str, reply_file: str) -> None:
    reply_path = Path(reply_file).absolute()
    request = json.loads(Path(request_file).read_bytes())
    try:
        wanted = Slice.from_options(request["options"])
        reply = {"describe": describe, "assemble": assemble}[step](request, wanted)
    except CannotBuild as error:
        reply = {"error": {"message": str(error), "hint": error.hint}}
    reply_path.write_text(json.dumps({"schema": 1, **reply}), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
