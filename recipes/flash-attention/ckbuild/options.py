"""The slice: which calls a build serves, and what it tells the callers of the others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ckbuild.errors import CannotBuild

DTYPES = ("fp16", "bf16")
TILES = (32, 64, 128, 256)  # setup.py's default OPT_DIM
HEAD_DIM_STEP = 8  # flash_attn pads every head to a multiple of this before it calls CK


@dataclass(frozen=True)
class Slice:
    """No `head_dims` means all of them."""

    head_dims: tuple[int, ...] = ()
    dtypes: tuple[str, ...] = DTYPES
    backward: bool = True
    deterministic: bool = True
    alibi: bool = True
    dropout: bool = True
    kv_cache: bool = True
    softcap: bool = False

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Slice":
        """Options that are not given have their defaults. Only a patched glue has `softcap`."""
        sizes = [int(size) for size in options.get("head-dims", ())]
        if wrong := [size for size in sizes if not 0 < size <= TILES[-1]]:
            raise CannotBuild(
                f"CK has no kernel for head size {wrong[0]}",
                f"give flash-attention.head-dims sizes from 1 to {TILES[-1]}",
            )
        dtypes = set(options.get("dtypes", DTYPES))
        if not dtypes or not dtypes <= set(DTYPES):
            raise CannotBuild(
                f"CK has no kernel for the types {sorted(dtypes)}",
                "set flash-attention.dtypes to fp16, bf16 or both",
            )
        switches = ("backward", "deterministic", "alibi", "dropout", "kv-cache")
        return cls(
            tuple(sorted({size + -size % HEAD_DIM_STEP for size in sizes})),
            tuple(dtype for dtype in DTYPES if dtype in dtypes),
            **{name.replace("-", "_"): options.get(name, True) for name in switches},
            softcap=options.get("softcap", False),
        )

    @property
    def tiles(self) -> tuple[int, ...]:
        """The head sizes of CK's kernels that serve this slice: 80 and 96 are padded to 128."""
        served = {min(tile for tile in TILES if tile >= size) for size in self.head_dims}
        return tuple(sorted(served)) or TILES

    def refusals(self, api: str) -> Iterator[tuple[str, str]]:
        """Pairs of C++ expressions over a dispatcher's traits `t`: when to refuse, and why."""
        if api == "bwd" and not self.backward:
            yield "true", _lacks("the backward pass", "backward=true")
        if api in ("fwd_splitkv", "fwd_appendkv") and not self.kv_cache:
            yield "true", _lacks("KV cache kernels", "kv-cache=true")
        for dtype in DTYPES:
            if dtype not in self.dtypes:
                yield f't.data_type == "{dtype}"', _lacks(dtype, f"dtypes={','.join(DTYPES)}")
        if self.head_dims:
            asked = '" + std::to_string(t.hdim_q) + "'
            built = ",".join(map(str, self.head_dims))
            yield (
                " && ".join(f"t.hdim_q != {size}" for size in self.head_dims),
                _lacks(f"head size {asked}", f"head-dims={built},{asked}"),
            )
        if api != "fwd_appendkv" and not self.alibi:
            yield "t.bias_type == bias_enum::alibi", _lacks("ALiBi", "alibi=true")
        if api in ("fwd", "bwd") and not self.dropout:
            yield "t.has_dropout", _lacks("dropout", "dropout=true")
        if api in ("fwd", "fwd_splitkv") and not self.softcap:
            yield "t.has_logits_soft_cap", _lacks("softcap", "softcap=true")
        if api == "bwd" and not self.deterministic:
            yield "t.is_deterministic", _lacks("deterministic kernels", "deterministic=true")


def _lacks(what: str, setting: str) -> str:
    return (
        f'"flash-attn was built without {what}. '
        f'Run gfxsmith install again, and add --set flash-attention.{setting}"'
    )
