"""CK's generated kernel files: which kernel each defines, and a form that can be concatenated."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from ckbuild.cpp import without_comments
from ckbuild.errors import Unrecognized

# A dispatcher and a kernel file meet in a traits type and, in newer generators, an arch tag.
KernelId = tuple[str, str]
TRAITS = re.compile(r"using\s+(\w+)\s*=\s*(fmha_\w+_traits_<[^;]*>);")
ARCH_TAG = re.compile(r"ck_tile::gfx\w+_t\b")

_NAME = re.compile(r"fmha_(?P<kind>[a-z_]+?)_d(?P<tile>\d+)_(?P<dtype>[a-z0-9]+)_.+")
_ALIAS = re.compile(r"^using\s+(\w+)\s*=\s*([^;]*);", re.MULTILINE)
_DEFINED = re.compile(r"^(?:using|struct|void) (\w+)\s*[={(]", re.MULTILINE)
_KERNEL_TYPE = re.compile(r"using k_\s*= (\w+);")
_TIMED_LAUNCH = re.compile(r"return ck_tile::launch_kernel\(([^;]*)\);")
_EVEN_SPLITS = "run_instance</*kHasUnevenSplits=*/false>(s, a);"


@dataclass(frozen=True)
class KernelFile:
    """`kind` is the part of the name before the head size, such as "fwd_splitkv_combine"."""

    name: str
    kind: str
    tile: int
    dtype: str
    text: str

    @classmethod
    def read(cls, path: Path) -> "KernelFile":
        name = _NAME.fullmatch(path.stem)
        if not name:
            raise Unrecognized(f"{path.name} is not named like a kernel file")
        text = path.read_text(encoding="utf-8")
        return cls(path.stem, name["kind"], int(name["tile"]), name["dtype"], text)

    def defines(self) -> KernelId:
        traits = TRAITS.search(self.text)
        if not traits:
            raise Unrecognized(f"{self.name} has no traits")
        aliases = dict(_ALIAS.findall(self.text))
        spelt_out = re.sub(r"\bfmha_\w+", lambda name: aliases.get(name[0], name[0]), traits[2])
        return kernel_id(without_comments(spelt_out), ARCH_TAG.search(self.text))

    def batchable(self) -> str:
        """The same kernels under file-level names that no other file has.

        A namespace would not do, as the files specialize global templates.
        """
        # In batch mode the glue always passes seqlen_k_ptr, which rules out even splits.
        text = self.text.replace(
            _EVEN_SPLITS, 'throw std::logic_error("split-KV was called without seqlen_k_ptr");'
        )
        # Only CK's own benchmark prints the name, and making it is most of the host code.
        text = text.replace("k_::GetName()", f'"{self.name}"')
        # Nor does the glue time a launch.
        text = _TIMED_LAUNCH.sub(r"return ck_tile::launch_and_check(\1), 0.f;", text)
        return _renamed(text, hashlib.sha256(self.name.encode()).hexdigest()[:12])

    def instantiating(self) -> str:
        """A header that instantiates this kernel's templates, and from which no code is made."""
        traits, kernel = TRAITS.search(self.text), _KERNEL_TYPE.search(self.text)
        if not (traits and kernel):
            raise Unrecognized(f"{self.name} does not name its kernel")
        name = "instance<true>::fmha_kernel" if "struct instance" in self.text else kernel[1]
        use = f"inline __device__ void instantiate({name}::Kargs kargs) {{ {name}{{}}(kargs); }}"
        text = f"{self.text[: traits.start()]}#include <iostream>\n"
        return _renamed(f"{text}#ifdef __HIP_DEVICE_COMPILE__\n{use}\n#endif\n", "header")


def _renamed(text: str, suffix: str) -> str:
    names = "|".join(sorted(set(_DEFINED.findall(text))))
    return re.sub(rf"\b(?<!ck_tile::)(?:{names})\b", lambda name: f"{name[0]}_{suffix}", text)


def kernel_id(traits: str, arch_tag: re.Match[str] | None) -> KernelId:
    traits = re.sub(r"\s+", "", traits)
    traits = re.sub(r"\((\d+)>0\)", lambda test: "true" if int(test[1]) else "false", traits)
    return traits, arch_tag[0] if arch_tag else ""
