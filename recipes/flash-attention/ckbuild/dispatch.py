"""Prune a generated dispatcher to a slice, and learn from it which kernels the slice needs.

A branch that no call of the slice takes keeps its condition and loses its body. So a call gets
the kernel that upstream's dispatcher picks, or an error, and never falls through to another.
"""

import re
from dataclasses import dataclass

from ckbuild import cpp
from ckbuild.calls import ALWAYS
from ckbuild.conditions import CallSets
from ckbuild.errors import Unrecognized
from ckbuild.kernels import ARCH_TAG, TRAITS, KernelId, kernel_id
from ckbuild.options import Slice

_TYPE_SWITCH = re.compile(r"(?<!else )\bif ?\(t\.data_type\.compare\(")
_LEAVES = re.compile(r"(?:^|;)\s*(?:return|throw)\b[^;]*;\s*$")
# The glue neither times nor logs a launch, and the code for both is most of a dispatcher's cost.
_PLAIN_LAUNCH = {
    "return ck_tile::launch_kernel(": (
        "return [](auto&&... launch) { ck_tile::launch_and_check(launch...); return 0.f; }("
    ),
    "if(s.log_level_ > 0)": "if constexpr(false)",
    # Unoptimized, each of thousands of branches would keep its own copy on the stack.
    "& s, fmha_bwd_args a)": "& s, const fmha_bwd_args& a)",
    "& s, fmha_fwd_splitkv_args a)": "& s, const fmha_fwd_splitkv_args& a)",
}
# With a space after --set, the checks would take it for a kernel that the user left out.
UNFORESEEN = (
    'throw std::runtime_error("flash-attn was built without the kernel for this call. '
    'Run gfxsmith install again, and add --set=flash-attention.builder=upstream");'
)


@dataclass(frozen=True)
class Dispatcher:
    text: str
    kernels: frozenset[KernelId]


def prune(api: str, text: str, wanted: Slice) -> Dispatcher:
    """`api` is the generator's name for the dispatcher, such as "fwd_splitkv"."""
    if api not in ALWAYS:
        raise Unrecognized(f"there is a dispatcher for {api}")
    refusals = "".join(
        f"if ({condition}) {{ throw std::runtime_error({message}); }}\n"
        for condition, message in wanted.refusals(api)
    )
    text, switches = _TYPE_SWITCH.subn(lambda m: refusals + m[0], cpp.without_comments(text))
    if not switches:
        raise Unrecognized(f"the {api} dispatcher does not switch on the type")
    root = cpp.parse(text)
    calls = CallSets([ALWAYS[api], *root.conditions()])
    _cut(root, calls.meeting(ALWAYS[api]), calls)
    pruned = re.sub(r"\n\s+", "\n", root.text())
    for general, plain in _PLAIN_LAUNCH.items():
        pruned = pruned.replace(general, plain)
    return Dispatcher("#include <stdexcept>\n#include <string>\n" + pruned, _launched(pruned))


def _cut(block: cpp.Block, arriving: int, calls: CallSets) -> int:
    """Empty the branches that none of the `arriving` calls takes. Return those that get through."""
    undecided = arriving  # the calls that have met no condition of the current if-else chain
    for item in block.body:
        if isinstance(item, str):
            if item:
                undecided = arriving = 0 if _LEAVES.search(item) else arriving
        elif item.condition is None and not item.is_else:
            _cut(item, arriving, calls)
            undecided = arriving
        else:
            taking = undecided = undecided if item.is_else else arriving
            if item.condition is not None:
                taking &= calls.meeting(item.condition)
            undecided &= ~taking
            if taking:
                arriving = arriving & ~taking | _cut(item, taking, calls)
            elif "_traits_<" in item.text():
                item.body = [UNFORESEEN]
    return arriving


def _launched(text: str) -> frozenset[KernelId]:
    kernels = set()
    for traits in TRAITS.finditer(text):
        rest = text[traits.end() : traits.end() + 2000].partition("(s, a)")[0]
        # Newer backward dispatchers name a conversion kernel, and then say whether it is used.
        if not re.search(rf"conditional_t<false, *{traits[1]}\b", rest.partition("}")[0]):
            kernels.add(kernel_id(traits[2], ARCH_TAG.search(rest)))
    return frozenset(kernels)
