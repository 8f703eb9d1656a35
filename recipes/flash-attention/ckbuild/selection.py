"""Choose, from all that CK generated, the kernels of a slice and the dispatchers for them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ckbuild import dispatch
from ckbuild.calls import ALWAYS
from ckbuild.errors import Unrecognized
from ckbuild.kernels import KernelFile, KernelId
from ckbuild.options import Slice


@dataclass(frozen=True)
class Selection:
    """`per_arch` marks the newer generator, which writes files for each family of GPUs."""

    kernels: tuple[KernelFile, ...]
    dispatchers: dict[str, str]
    generated: int
    per_arch: bool


def select(generated: Iterable[Path], wanted: Slice) -> Selection:
    files: dict[KernelId, KernelFile] = {}
    dispatchers = {}
    for path in sorted(generated):
        if path.stem.endswith("_api"):
            api = path.stem.removeprefix("fmha_").removesuffix("_api")
            dispatchers[api] = dispatch.prune(api, path.read_text(encoding="utf-8"), wanted)
        else:
            file = KernelFile.read(path)
            if files.setdefault(file.defines(), file) is not file:
                raise Unrecognized(f"{file.name} has the traits of another kernel")
    if missing := ALWAYS.keys() - dispatchers.keys():
        raise Unrecognized(f"there is no dispatcher for {min(missing)}")
    if not dispatchers["fwd"].kernels:
        raise Unrecognized("the forward dispatcher serves no call")
    needed = {kernel for dispatcher in dispatchers.values() for kernel in dispatcher.kernels}
    if undefined := needed - files.keys():
        raise Unrecognized(f"no file defines {min(undefined)[0]}")
    return Selection(
        tuple(sorted((files[kernel] for kernel in needed), key=lambda f: (f.kind, f.name))),
        {api: dispatcher.text for api, dispatcher in dispatchers.items()},
        len(files),
        per_arch=any(arch_tag for _, arch_tag in files),
    )
