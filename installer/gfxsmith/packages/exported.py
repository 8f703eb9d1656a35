"""What `export uv` writes into a pyproject.toml, and reading the file without that.

The export is a result of an install. A later install that took it for the user's wishes could never
change the stack, and would not find the source of an extension.
"""

import platform
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from gfxsmith.base.files import read_text
from gfxsmith.base.toml import read_toml

GROUP = "gfxsmith"
INDEX_PREFIX = "gfxsmith-"
WHEELS = "gfxsmith-wheels"
TAG = "# gfxsmith"
TAGGED = re.compile(rf"^[^#\n]*{TAG}[ \t]*\n", re.MULTILINE)
THIS_PLATFORM = f"sys_platform == 'linux' and platform_machine == '{platform.machine()}'"
OTHER_PLATFORMS = THIS_PLATFORM.replace("==", "!=").replace(" and ", " or ")
_NARROWED = re.compile(rf"\((.*)\) and \({OTHER_PLATFORMS}\)|{OTHER_PLATFORMS}")


def read_without_export(path: Path) -> dict[str, Any]:
    """Read a pyproject.toml without the export's group, sources and list entries."""
    document = read_toml(path)
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # the caller judges the file
        if GROUP in document["dependency-groups"]:
            document = tomllib.loads(TAGGED.sub("", read_text(path)))
            del document["dependency-groups"][GROUP]
            uv = document["tool"]["uv"]
            uv["sources"] = {name: users_sources(each) for name, each in uv["sources"].items()}
    return document


def users_sources(listed: Any) -> list[dict[str, Any]]:
    """Return a distribution's sources without ours, and with the markers that they had before."""
    sources = listed if isinstance(listed, list) else [listed]
    theirs = [each for each in sources if not is_ours(each)]
    if theirs == sources:
        return theirs
    found = (_NARROWED.fullmatch(each.get("marker", "")) for each in theirs)
    return [
        with_marker(each, narrowed[1]) if narrowed else each
        for each, narrowed in zip(theirs, found, strict=True)
    ]


def is_ours(source: dict[str, Any]) -> bool:
    return (
        source.get("index", "").startswith(INDEX_PREFIX)
        or WHEELS in Path(source.get("path", "")).parts
    )


def with_marker(source: dict[str, Any], marker: str | None) -> dict[str, Any]:
    others = {key: value for key, value in source.items() if key != "marker"}
    return others | {"marker": marker} if marker else others
