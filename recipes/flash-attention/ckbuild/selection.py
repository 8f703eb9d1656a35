"""Choose, from all that CK generated, the kernels of a slice and the dispatchers for them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ckbuild import dispatch
from ckbuild.calls import ALWAYS
from ckbuild.errors import Unrecognized
from ckbuild.kernels import KernelFile, KernelId
from ckbuild.options import Slice


@dataclass(frozen=True)
class Selection:
    """`per_arch` marks the newer generator, which writes files for each family of GPUs.

    `at_first_use` are the kernels that can be compiled when they are called.
    """

    kernels: tuple[KernelFile, ...]
    dispatchers: dict[str, str]
    generated: int
    per_arch: bool
    at_first_use: tuple[KernelFile, ...] = ()


@dataclass(frozen=True)
class Generated:
    """CK's kernel files, and the text of each dispatcher."""

    files: Mapping[KernelId, KernelFile]
    apis: Mapping[str, str]

    @classmethod
    def read(cls, paths: Iterable[Path]) -> "Generated":
        files: dict[KernelId, KernelFile] = {}
        apis = {}
        for path in sorted(paths):
            if path.stem.endswith("_api"):
                api = path.stem.removeprefix("fmha_").removesuffix("_api")
                apis[api] = path.read_text(encoding="utf-8")
            else:
                file = KernelFile.read(path)
                if files.setdefault(file.defines(), file) is not file:
                    raise Unrecognized(f"{file.name} has the traits of another kernel")
        if missing := ALWAYS.keys() - apis.keys():
            raise Unrecognized(f"there is no dispatcher for {min(missing)}")
        return cls(files, apis)

    def dispatchers(self, wanted: Slice) -> dict[str, dispatch.Dispatcher]:
        pruned = {api: dispatch.prune(api, text, wanted) for api, text in self.apis.items()}
        if not pruned["fwd"].kernels:
            raise Unrecognized("the forward dispatcher serves no call")
        return pruned

    def defining(self, kernels: Iterable[KernelId]) -> tuple[KernelFile, ...]:
        needed = set(kernels)
        if undefined := needed - self.files.keys():
            raise Unrecognized(f"no file defines {min(undefined)[0]}")
        return tuple(sorted((self.files[k] for k in needed), key=lambda f: (f.kind, f.name)))


def select(paths: Iterable[Path], wanted: Slice) -> Selection:
    generated = Generated.read(paths)
    dispatchers = generated.dispatchers(wanted)
    return Selection(
        generated.defining(launched_by(dispatchers)),
        {api: dispatcher.text for api, dispatcher in dispatchers.items()},
        len(generated.files),
        per_arch=any(arch_tag for _, arch_tag in generated.files),
    )


def launched_by(dispatchers: Mapping[str, dispatch.Dispatcher]) -> set[KernelId]:
    return {kernel for dispatcher in dispatchers.values() for kernel in dispatcher.kernels}
