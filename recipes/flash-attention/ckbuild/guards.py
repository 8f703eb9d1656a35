"""Make upstream's torch glue raise wherever it would return wrong numbers.

The glue is edited by what it says, not by a patch, so that one set of rules serves every commit.
"""

import re
from pathlib import Path

from ckbuild.cpp import without_comments
from ckbuild.errors import CannotBuild

ENTRY_POINTS = {"mha_fwd", "mha_varlen_fwd", "mha_fwd_kvcache", "mha_bwd", "mha_varlen_bwd"}
# For each parameter that the glue may ignore: when that does no harm, and what to use otherwise.
IGNORED = {
    "softcap": ("{0} <= 0", "install flash-attention[triton], or use eager attention"),
    "seqused_k": (
        "!{0}.has_value() || {0}->equal(cu_seqlens_k.diff())",
        "remove the unused keys and adjust cu_seqlens_k, or use flash_attn_with_kvcache",
    ),
    "leftpad_k": (
        "!{0}.has_value() || !{0}->any().item<bool>()",
        "remove the padding and call flash_attn_varlen_func",
    ),
}
# Given no lengths, the KV cache path takes them all for zero. CUDA's takes the whole cache.
_ZERO_LENGTHS = "append_seqlens_k.fill_(seqlen_knew)"
_NEEDS_LENGTHS = (
    "TORCH_CHECK(seqlens_k_.has_value(), \"flash-attn's CK backend attends to no key without "
    'cache_seqlens; pass the length of the cache");'
)
_NO_KERNEL = (
    "CK has no kernel for this call to {}. If its head size is new, run gfxsmith install again "
    "and add the size to --set flash-attention.head-dims=..."
)

_UNNAMED = re.compile(rf"(\bfloat|&)\s*/\*\s*((?:{'|'.join(IGNORED)})_?)\s*\*/")
_DEFINITION = re.compile(r"\b(mha_\w+)\s*\(([^;{}]*)\)\s*\{")
_UNCHECKED = re.compile(r"(?<=[;{}])(\s*)((fmha_\w+|launcher\.run)\([^;]*\));")


def add_guards(folder: Path) -> None:
    """Edit the glue in place."""
    guarded: set[str] = set()
    for path in sorted(folder.glob("*.cpp")):
        text = without_comments(_UNNAMED.sub(r"\1 \2", path.read_text(encoding="utf-8")))
        guarded |= {name for name, takes in _DEFINITION.findall(text) if "softcap" in takes}
        text = _DEFINITION.sub(_with_checks, text)
        text = _UNCHECKED.sub(r'\1TORCH_CHECK(\2 >= 0, "invalid argument for \3");', text)
        text = re.sub(r"invalid argument for (fmha_\w+)", lambda m: _NO_KERNEL.format(m[1]), text)
        path.write_text(text, encoding="utf-8")
    if missing := ENTRY_POINTS - guarded:
        raise CannotBuild(
            f"cannot find the parameters of {', '.join(sorted(missing))} in {folder.name}, "
            "so arguments that CK ignores could not be made to raise",
            "use the recipe's own source, or flash-attention[triton]",
        )


def _with_checks(definition: re.Match[str]) -> str:
    body = definition.string[definition.end() :].partition("\n}")[0]
    checks = [_NEEDS_LENGTHS] if _ZERO_LENGTHS in body else []
    for name, (harmless, instead) in IGNORED.items():
        parameter = re.search(rf"\b{name}_?\b", definition[2])
        if parameter and not re.search(rf"\b{parameter[0]}\b", body):
            message = f"flash-attn's CK backend does not support {name}; {instead}"
            checks.insert(0, f'TORCH_CHECK({harmless.format(parameter[0])}, "{message}");')
    return "\n    ".join([definition[0], *checks])
