"""A build that holds only some of the kernels, with dispatchers that can pick any of them.

Each kernel gets a weak stub, which the real one replaces if it is linked in. A stub that is called
loads the function of its own name from a library: see first_use.hip.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ckbuild.errors import CannotBuild, Unrecognized
from ckbuild.kernels import KernelFile, KernelId
from ckbuild.options import Slice
from ckbuild.selection import Generated, Selection, launched_by

_LAUNCHER = re.compile(
    r"^(\w+) (fmha_\w+)<\w+>\(const ck_tile::stream_config& s,\s*(\w+) a\)", re.M
)
_PRELUDE = """#include "fmha_{direction}.hpp"
void* flash_attn_kernel(void* stub, const char* name, int head_size);
template <class Result>
Result {api}_loaded(void*& slot, Result (*stub)(const ck_tile::stream_config&, {args}),
    const char* name, const ck_tile::stream_config& s, const {args}& a) {{
    void* real = __atomic_load_n(&slot, __ATOMIC_ACQUIRE);
    if (!real) {{
        real = flash_attn_kernel((void*)stub, name, a.hdim_q);
        __atomic_store_n(&slot, real, __ATOMIC_RELEASE);
    }}
    return ((decltype(stub))real)(s, a);
}}
"""
_STUB = """template <> __attribute__((weak))
{result} {function}(const ck_tile::stream_config& s, fmha_{api}_args a) {{
    static void* slot;
    return {api}_loaded(slot, {function}, "{name}", s, a);
}}
"""
# What a decoder's first call has in its kernel's name.
_USUAL = ("_batch_", "_nlogits_", "_nbias_", "_mask_", "_ndropout", "_ndeterministic", "_npagedkv")


def is_partial(options: Mapping[str, Any]) -> bool:
    return options.get("kernels") == "first-use" or bool(options.get("called"))


def select(paths: Iterable[Path], wanted: Slice, options: Mapping[str, Any]) -> Selection:
    """Hold the slice if it names head sizes, and the `called` kernels for any sequence length."""
    generated = Generated.read(paths)
    dispatchers = generated.dispatchers(Slice(softcap=True))
    ahead = launched_by(generated.dispatchers(wanted)) if wanted.head_dims else set()
    reachable = launched_by(dispatchers)
    by_name = {generated.files[kernel].name: kernel for kernel in reachable}
    if unknown := set(options.get("called", ())) - by_name.keys():
        raise CannotBuild(
            f"CK has no kernel {min(unknown)}",
            "leave out flash-attention.called; gfxsmith build --called sets it",
        )
    called = {by_name[name] for name in options.get("called", ())}
    held = ahead.union(called, *(d.at_any_length(called, ahead) for d in dispatchers.values()))
    texts = {
        api: _stubs(api, {kernel: generated.files[kernel] for kernel in each.kernels}) + each.text
        for api, each in dispatchers.items()
    }
    later = generated.defining(reachable) if options.get("kernels") == "first-use" else ()
    return Selection(generated.defining(held), texts, len(generated.files), False, later)


def _stubs(api: str, files: Mapping[KernelId, KernelFile]) -> str:
    texts = [_PRELUDE.format(api=api, direction=api[:3], args=f"fmha_{api}_args")]
    for (traits, _), file in sorted(files.items()):
        if not (launchers := _LAUNCHER.findall(file.text)):
            raise Unrecognized(f"{file.name} has no function that launches it")
        result, template, _ = launchers[-1]  # of two, the dispatcher calls the `oneshot`
        function = f"{template}<{traits}>"
        texts.append(_STUB.format(api=api, result=result, function=function, name=file.name))
    return "".join(texts)


def families(files: Iterable[KernelFile]) -> Iterator[tuple[KernelFile, list[KernelFile]]]:
    """Group the kernels that share most of their templates, each group with its most usual one.

    The small kernels go with the large one that the same call needs.
    """
    groups = defaultdict(list)
    for file in files:
        main = "fwd_splitkv" if file.kind.startswith("fwd_") else file.kind[:3]
        groups[main, file.tile, file.dtype].append(file)
    for (main, _, _), family in groups.items():
        large = (file for file in family if file.kind == main)
        yield max(large, key=_how_usual), family


def _how_usual(file: KernelFile) -> tuple[int, bool, int]:
    """Most lengths need padding, and most head sizes do not."""
    return sum(word in file.name for word in _USUAL), "_pssk" in file.name, -len(file.name)
