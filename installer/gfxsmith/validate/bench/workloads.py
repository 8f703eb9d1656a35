"""What is timed: the sizes for each op, and how much work one call does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gfxsmith.validate.components.spec import Spec
from gfxsmith.validate.ops.attention import Attention
from gfxsmith.validate.ops.base import Op
from gfxsmith.validate.ops.dense import Copy, Gemm

GEMM_TYPES = ("f64", "f32", "f16", "bf16", "f8", "i8")


@dataclass(frozen=True, slots=True)
class Sizes:
    copy_mib: int
    gemm_side: int
    batches: tuple[tuple[int, int], ...]  # sequences, and the tokens of each
    heads: int


# The copy is four times the largest GPU cache, the MI300X's 256 MiB.
FULL = Sizes(copy_mib=1024, gemm_side=4096, batches=((8, 1024), (2, 4096)), heads=32)
QUICK = Sizes(copy_mib=16, gemm_side=256, batches=((2, 128),), heads=4)


@dataclass(frozen=True, slots=True)
class Workload:
    """One call does `amount` of work, so that its rate in `unit` is `amount` over its seconds."""

    op: Op
    case: str
    amount: float
    unit: str


def attention_to_time(specs: Sequence[Spec]) -> Attention:
    """One type and head size for all, near bf16 and 128. A sliced build has the last word."""
    sliced = [spec for spec in specs if spec.params.from_options] or specs
    cases = [case for spec in sliced for case in spec.cases if isinstance(case, Attention)]
    usual = Attention(dtype="bf16")
    nearest = min(
        cases,
        key=lambda case: (abs(case.head_dim - usual.head_dim), case.dtype != usual.dtype),
        default=usual,
    )
    return Attention(dtype=nearest.dtype, head_dim=nearest.head_dim)


def workloads(function: str, sizes: Sizes, attention: Attention) -> Iterator[Workload]:
    if function == Copy.name:
        size = sizes.copy_mib * 2**20
        yield Workload(
            Copy(dtype="f32", size=size // 4), f"{sizes.copy_mib} MiB", size * 2e-9, "GB/s"
        )
    elif function == Gemm.name:
        side = sizes.gemm_side
        for dtype in GEMM_TYPES:
            op = Gemm(dtype=dtype, m=side, n=side, k=side)
            unit = "TOP/s" if dtype == "i8" else "TFLOP/s"
            yield Workload(op, f"{dtype} {side}x{side}x{side}", 2e-12 * side**3, unit)
    elif function == Attention.name:
        for batch, tokens in sizes.batches:
            yield _attention(attention, batch, tokens, sizes.heads)


def _attention(like: Attention, batch: int, tokens: int, heads: int) -> Workload:
    """No grouped heads: some kernels would need K and V copied, and the copy would be timed."""
    op = like.model_copy(
        update={"batch": batch, "tokens": tokens, "heads": heads, "kv_heads": heads}
    )
    # Two matrix products, of which the causal mask leaves half.
    flops = 2 * batch * heads * tokens**2 * op.head_dim
    return Workload(op, f"{op.label} {batch}x{tokens}x{heads} causal", flops * 1e-12, "TFLOP/s")
