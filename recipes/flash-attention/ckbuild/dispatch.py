"""Prune a generated dispatcher to a slice, and learn from it which kernels the slice needs.

A branch that no call of the slice takes keeps its condition and loses its body. So a call gets
the kernel that upstream's dispatcher picks, or an error, and never falls through to another.
"""

import functools
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

from ckbuild import cpp
from ckbuild.calls import ALWAYS
from ckbuild.conditions import CallSets
from ckbuild.errors import Unrecognized
from ckbuild.kernels import ARCH_TAG, TRAITS, KernelId, kernel_id
from ckbuild.options import Slice

_TYPE_SWITCH = re.compile(r"(?<!else )\bif ?\(t\.data_type\.compare\(")
_LEAVES = re.compile(r"(?:^|;)\s*(?:return|throw)\b[^;]*;\s*$")
# The glue neither times nor logs a launch.
_PLAIN_LAUNCH = {
    "if(s.log_level_ > 0)": "if constexpr(false)",
    # Unoptimized, each of thousands of branches would keep its own copy on the stack.
    "& s, fmha_bwd_args a)": "& s, const fmha_bwd_args& a)",
    "& s, fmha_fwd_splitkv_args a)": "& s, const fmha_fwd_splitkv_args& a)",
}
# Lambdas would be instantiated for each branch, which is most of a dispatcher's cost.
_LAUNCH = """inline float {api}_launch(const ck_tile::stream_config& s, const fmha_{api}_args& a,
    std::initializer_list<void (*)(const ck_tile::stream_config&, fmha_{api}_args)> kernels) {{
    for (auto kernel : kernels)
        ck_tile::launch_and_check(s, [&](const ck_tile::stream_config& s_) {{ kernel(s_, a); }});
    return 0.f;
}}
"""
_LAUNCH_CALL = re.compile(r"ck_tile::launch_kernel\(s,((?:\s*\[=\][^{}]*\{[^{}]*\},?)+)\s*\)")
_ONE_KERNEL = re.compile(r"\[=\][^{}]*\{\s*([^{}]*)\(s_, a\);\s*\}")
# With a space after --set, the checks would take it for a kernel that the user left out.
UNFORESEEN = (
    'throw std::runtime_error("flash-attn was built without the kernel for this call. '
    'Run gfxsmith install again, and add --set=flash-attention.builder=upstream");'
)


@dataclass(frozen=True)
class Dispatcher:
    """`reach` has, for each kernel, those of `calls` that launch it."""

    text: str
    kernels: frozenset[KernelId]
    calls: CallSets
    reach: Mapping[KernelId, int]

    def at_any_length(self, called: Set[KernelId], ahead: Set[KernelId]) -> set[KernelId]:
        """The kernels for the calls that needed `called`, whatever their sequence lengths."""

        def reaching(kernels: Iterable[KernelId]) -> int:
            return functools.reduce(operator.or_, (self.reach.get(k, 0) for k in kernels), 0)

        made = reaching(called) & ~reaching(self.kernels - called - ahead)
        like_them = self.calls.at_any_length(made)
        return {kernel for kernel, calls in self.reach.items() if calls & like_them}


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
    reach: dict[KernelId, int] = defaultdict(int)
    _cut(root, calls.meeting(ALWAYS[api]), calls, reach)
    pruned = re.sub(r"\n\s+", "\n", root.text())
    for general, plain in _PLAIN_LAUNCH.items():
        pruned = pruned.replace(general, plain)
    includes = "#include <stdexcept>\n#include <string>\n"
    return Dispatcher(includes + _launching_plainly(api, pruned), _launched(pruned), calls, reach)


def _launching_plainly(api: str, text: str) -> str:
    calls = list(_LAUNCH_CALL.finditer(text))
    if len(calls) != 1 or "template" not in text[: (call := calls[0]).start()]:
        return text
    before, template, head = text[: call.start()].rpartition("template")
    kernels = _ONE_KERNEL.sub(r"\1", call[1])
    launch = f"{template}{head}{api}_launch(s, a, {{{kernels}}})"
    return before + _LAUNCH.format(api=api) + launch + text[call.end() :]


def _cut(block: cpp.Block, arriving: int, calls: CallSets, reach: dict[KernelId, int]) -> int:
    """Empty the branches that none of the `arriving` calls takes. Return those that get through."""
    undecided = arriving  # the calls that have met no condition of the current if-else chain
    for item in block.body:
        if isinstance(item, str):
            if item:
                for kernel in _launched(item):
                    reach[kernel] |= arriving
                undecided = arriving = 0 if _LEAVES.search(item) else arriving
        elif item.condition is None and not item.is_else:
            _cut(item, arriving, calls, reach)
            undecided = arriving
        else:
            taking = undecided = undecided if item.is_else else arriving
            if item.condition is not None:
                taking &= calls.meeting(item.condition)
            undecided &= ~taking
            if taking:
                arriving = arriving & ~taking | _cut(item, taking, calls, reach)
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
