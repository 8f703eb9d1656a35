import ml_dtypes
import numpy as np
import pytest

from gfxsmith.validate.smoke import OPS, Trial
from gfxsmith.validate.split_qkv import ArrayLayout, MetadataBinding, SplitQkvOp, TensorLayout

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def test_the_result_is_all_of_q_then_k_then_v():
    op = SplitQkvOp(2, 2, 1)
    assert op.run_cpu(3).tolist() == op.input(3).ravel()[[0, 1, 4, 5, 2, 6, 3, 7]].tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_rounding_agrees_with_ml_dtypes(dtype):
    op = SplitQkvOp(2, 1, 1, dtype)
    ties = np.array([0x3F808000, 0x3F818000, 0xBFFF8000], np.uint32).view(np.float32)
    values = np.append(np.random.default_rng(0).uniform(-2, 2, 10_000).astype(np.float32), ties)
    rounded = values.astype(DTYPES[dtype])
    assert op.to_bits(values).tobytes() == rounded.tobytes()
    assert np.array_equal(op.from_bits(op.to_bits(values)), rounded.astype(np.float32))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_input_follows_the_seed_and_is_rounded_to_the_dtype(dtype):
    op = SplitQkvOp(8, 64, 16, dtype)
    assert np.array_equal(op.input(1), op.input(1).astype(DTYPES[dtype]).astype(np.float32))
    result = op.run_cpu(1)
    assert (result.dtype, result.shape) == (np.float32, (8 * 96,))
    assert -2 <= result.min() < -1.9 < 1.9 < result.max() <= 2
    assert np.array_equal(result, op.run_cpu(1))
    assert not np.array_equal(result, op.run_cpu(2))


@pytest.mark.parametrize("fields", [(1, 2, 1), (2, 0, 1), (2, 2, 0), (2, 2, 1, "f32", -1)])
def test_sizes_that_would_prove_nothing_are_refused(fields):
    with pytest.raises(ValueError, match=r"positive|plain copy"):
        SplitQkvOp(*fields)


def test_the_binding_of_four_tensors():
    words = "48 32 8 8  48 32 8 8  2 2 2 2  20 22 24 26  28 30 32 34 "
    words += "4 12 4 8 4 2 4 2  12 1 8 1 2 1 2 1"
    binding = SplitQkvOp(4, 8, 2).metadata()
    assert binding == MetadataBinding(tuple(map(int, words.split())), 20)
    assert binding.to_bytes()[:8] == bytes([48, 0, 0, 0, 32, 0, 0, 0])


def test_an_array_appears_only_among_the_lengths():
    binding = MetadataBinding.of([ArrayLayout(10, 9), TensorLayout(40, (2, 3, 4), (20, 5, 1))])
    assert binding == MetadataBinding((10, 40, 9, 24, 3, 7, 10, 2, 3, 4, 20, 5, 1), 7)
    assert MetadataBinding.of([]) == MetadataBinding()


def test_what_a_binding_cannot_hold_is_refused():
    for size in (-1, 2**32):
        with pytest.raises(ValueError, match="does not fit"):
            MetadataBinding.of([ArrayLayout(size, 0)])
    with pytest.raises(ValueError, match="differ in length"):
        TensorLayout(6, (2, 3), (1,))


def right_buffers(trial):
    """What a right kernel leaves, made from `run_cpu` and not by the comparison's own code."""
    op, dtype = trial.op, DTYPES[trial.op.dtype]
    buffers = {
        name: np.frombuffer(data, dtype).reshape(op.tokens, -1).copy()
        for name, data in trial.launch().buffers.items()
        if name != "meta"
    }
    ends = np.cumsum(op.widths[1:3]) * op.tokens
    for name, values in zip("qkv", np.split(op.run_cpu(7), ends), strict=True):
        assert np.isnan(buffers[name].astype(np.float32)).all()
        buffers[name][:, : values.size // op.tokens] = values.reshape(op.tokens, -1)
    return buffers


def difference(trial, buffers):
    return trial.difference({name: data.tobytes() for name, data in buffers.items()})


@pytest.mark.parametrize("op", OPS, ids=str)
def test_one_wrong_bit_is_found_and_placed(op):
    trial = Trial.of(op)
    buffers = right_buffers(trial)
    assert difference(trial, buffers) is None
    buffers["v"].view(np.uint8)[1, 0] ^= 1
    assert difference(trial, buffers).startswith("V at token 1, column 0 is ")
    assert difference(trial, buffers).endswith(f"wrong values: 1 of {op.tokens * op.widths[0]}")


def test_a_changed_input_is_found():
    trial = Trial.of(SplitQkvOp(2, 2, 1))
    buffers = right_buffers(trial)
    buffers["qkv"][1, 3] = 9
    assert difference(trial, buffers).startswith("QKV at token 1, column 3 is 9, not ")
