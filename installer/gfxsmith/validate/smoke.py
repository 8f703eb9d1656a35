"""The smoke kernel's test cases, their bit-for-bit comparison, and the level `emulated`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gfxsmith.emulator.assembly import KernelFault, Unsupported, parse
from gfxsmith.emulator.machine import Launch, emulate, read_descriptor
from gfxsmith.environment.report import SMOKE_CHECK
from gfxsmith.validate.split_qkv import OpUnderTest, SplitQkvOp
from gfxsmith.validate.static import KERNELS, Kernel
from gfxsmith.validate.subject import Outcome, failed, passed, skipped

NAME = SMOKE_CHECK
BLOCK = 64
SEED = 7
TENSORS = ("qkv", "q", "k", "v")
# Bytes that make a NaN in every type. The input's padding differs from an unwritten output.
UNWRITTEN, INPUT_PADDING = 0xFF, 0x7F
OPS = tuple(
    SplitQkvOp(tokens, q_dim, kv_dim, dtype, padding)
    for dtype in ("f32", "f16", "bf16")
    for tokens, q_dim, kv_dim, padding in (
        (3, 70, 9, 5),  # odd sizes and padded rows; first, as it shows a stray write in place
        (4, 8 * 64, 2 * 64, 0),  # 8 heads on 2
        (2, 1, 1, 0),
    )
)
# A real layer (32 heads on 8, of size 128), which fills a GPU with waves.
GPU_OPS = (*OPS, SplitQkvOp(257, 32 * 128, 8 * 128, "bf16"))


def coverage(ops: Sequence[SplitQkvOp]) -> str:
    """Say how many cases there are, and in which types."""
    return f"{len(ops)} cases in {', '.join(dict.fromkeys(op.dtype for op in ops))}"


def extent(op: OpUnderTest, outputs: Sequence[NDArray[Any]]) -> str:
    """Say how much of an exact op's result is wrong: one value points at memory, many at code."""
    right = op.run_cpu(SEED)
    wrong = np.count_nonzero(np.concatenate(outputs, axis=None) != right)
    return f"wrong values: {wrong} of {right.size}"


@dataclass(frozen=True, slots=True)
class Trial:
    """An op with its input as stored, which is made once for the kernel and the reference."""

    op: SplitQkvOp
    rows: NDArray[Any]

    @classmethod
    def of(cls, op: SplitQkvOp) -> Self:
        return cls(op, op.to_bits(op.input(SEED)))

    def __str__(self) -> str:
        op = self.op
        padding = f", rows padded by {op.padding}" if op.padding else ""
        return f"{op.dtype}, {op.tokens} tokens of {op.q_dim}+{op.kv_dim}+{op.kv_dim}{padding}"

    def launch(self) -> Launch:
        buffers = {name: data.tobytes() for name, data in self._laid_out(self.rows).items()}
        buffers["meta"] = self.op.metadata().to_bytes()
        grid = (-(-self.op.widths[0] // BLOCK), self.op.tokens, 1)
        return Launch(KERNELS[self.rows.itemsize], grid, BLOCK, buffers)

    def outputs(self, buffers: Mapping[str, bytes]) -> tuple[NDArray[Any], ...]:
        """Return q, K and V as the kernel left them, without their padding."""
        return tuple(
            self._view(buffers[name], self.rows.dtype)[:, :width].copy()
            for name, width in zip(TENSORS[1:], self.op.widths[1:], strict=True)
        )

    def difference(self, buffers: Mapping[str, bytes]) -> str | None:
        """Describe the first wrong element, if any. Padding and the input must not change."""
        expected = self._laid_out(self.rows, *self.op.split(self.rows))
        for (name, right), width in zip(expected.items(), self.op.widths, strict=True):
            found = self._view(buffers[name], right.dtype)
            for token, column in np.argwhere(found != right)[:1]:
                place = f"{name.upper()} at token {token}, column {column}"
                if column >= width:
                    return f"{place} is padding, and was overwritten"
                wanted, got = (self.op.from_bits(bits)[token, column] for bits in (right, found))
                share = extent(self.op, [self.op.from_bits(out) for out in self.outputs(buffers)])
                if found[token, column] == np.iinfo(right.dtype).max:
                    return f"{place} was never written; {share}"
                return f"{place} is {got:.9g}, not {wanted:.9g}; {share}"
        return None

    def _laid_out(self, *tensors: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """All four buffers as unsigned integers, with the given tensors in the first of them."""
        size, buffers = self.rows.itemsize, {}
        for name, width in zip(TENSORS, self.op.widths, strict=True):
            filler = np.full(
                (self.op.tokens, (width + self.op.padding) * size), UNWRITTEN, np.uint8
            )
            if name == "qkv":
                filler[:, size - 1 :: size] = INPUT_PADDING
            buffers[name] = filler.view(f"<u{size}")
        for buffer, tensor in zip(buffers.values(), tensors, strict=False):
            buffer[:, : tensor.shape[1]] = tensor.view(buffer.dtype)
        return buffers

    def _view(self, data: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.frombuffer(data, dtype).reshape(self.op.tokens, -1)


def check_emulated(kernel: Kernel) -> Outcome:
    """Run the smoke kernel's instructions on the CPU, and compare the results bit for bit."""
    for trial in map(Trial.of, OPS):
        try:
            difference = trial.difference(run_emulated(kernel, trial.launch()))
        except KernelFault as fault:
            difference = str(fault)
        except Unsupported as gap:
            return skipped(f"the emulator cannot run this {kernel.arch} code: {gap}")
        if difference:
            return failed(f"{difference} ({trial})")
    return passed(f"every bit matched in the emulator ({coverage(OPS)})")


def run_emulated(kernel: Kernel, launch: Launch) -> Mapping[str, bytes]:
    descriptor = read_descriptor(kernel.code, launch.kernel)
    return emulate(parse(kernel.text, launch.kernel), descriptor, launch)
