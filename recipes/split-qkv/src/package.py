"""The split-QKV kernel, as listed in manifest.json, and what was proved in this environment."""

import json
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple


class FusedOpCaps(NamedTuple):
    """The fused ops that were seen to work on an AMD GPU. False means "not shown"."""

    metal_flash_attn: bool = False
    metal_swiglu: bool = False
    metal_matvec: bool = False
    cuda_gqa: bool = False
    rocm_split_qkv: bool = False
    rocm_rms_norm: bool = False
    rocm_swiglu: bool = False
    rocm_gemm: bool = False
    rocm_flash_attn: bool = False
    rocm_gqa: bool = False


@cache
def fused_op_caps() -> FusedOpCaps:
    """As the last validation stored them. Without a record, all are false."""
    with suppress(FileNotFoundError):
        stored = json.loads(Path(sys.prefix, "gfxsmith.json").read_bytes())["caps"]
        return FusedOpCaps(*(stored.get(name, False) for name in FusedOpCaps._fields))
    return FusedOpCaps()
