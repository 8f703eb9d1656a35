"""A tiny Llama, written as GGUF and run by llama.cpp, and the same model in numpy."""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .server import serving
from .tokens import COUNT, verdict

Array = NDArray[np.float64]

VOCABULARY, WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS, CONTEXT = 96, 128, 256, 2, 2, 1, 256
HEAD, EPSILON, ROPE_BASE = WIDTH // HEADS, 1e-5, 10_000.0
PROMPT = [(7 * position + 3) % VOCABULARY for position in range(20)]
MARGIN = 0.25  # 8-bit activations move a logit by 0.06

F32, F16, Q8_0 = 0, 1, 8  # ggml's numbers for the types
Q8_BLOCK = np.dtype([("scale", "<f2"), ("values", "i1", 32)])
STEP = 2**-9  # every matrix is small multiples of this, which all three types hold exactly
ALIGNMENT = 32


def generate(
    program: Path, gpu: int | None, variables: Mapping[str, str] = {}
) -> tuple[object, bool]:
    """Judge what a llama-server generates. It refuses to start if it lacks the named device."""
    write_model(model := Path("served.gguf"), with_vocabulary=True)
    argv: list[object] = [program, "--model", model, "--ctx-size", CONTEXT, "--threads", 1]
    argv += ["--device", "none"] if gpu is None else ["--device", f"ROCm{gpu}", "--gpu-layers", 99]
    request = {"prompt": PROMPT, "n_predict": COUNT, "temperature": 0, "ignore_eos": True}
    with serving(argv, variables) as server:
        tokens = server.ask("/completion", request | {"return_tokens": True})["tokens"]
    return judge(tokens), gpu is not None


def judge(tokens: Sequence[int]) -> object:
    """Count the tokens that followed the prompt, and those that the model would not pick."""
    return verdict(tokens, logits_of([*PROMPT, *tokens])[len(PROMPT) - 1 :], MARGIN)


def logits_of(tokens: Sequence[int]) -> list[list[float]]:
    """Compute the logits after each token."""
    weights = {name: values for name, (_, values) in _tensors().items()}
    x = weights["token_embd"][list(tokens)]
    future = np.triu(np.full((len(x), len(x)), -np.inf), 1)
    for layer in range(LAYERS):
        w = {name.removeprefix(f"blk.{layer}."): values for name, values in weights.items()}
        normed = _norm(x, w["attn_norm"])
        q, k, v = (_heads(normed @ w[f"attn_{part}"].T) for part in "qkv")
        scores = np.exp(_rotate(q) @ _rotate(k).transpose(0, 2, 1) / HEAD**0.5 + future)
        attended = scores / scores.sum(-1, keepdims=True) @ v
        x = x + attended.transpose(1, 0, 2).reshape(x.shape) @ w["attn_output"].T
        gate, up = (_norm(x, w["ffn_norm"]) @ w[f"ffn_{part}"].T for part in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w["ffn_down"].T
    return [list(map(float, row)) for row in _norm(x, weights["output_norm"]) @ weights["output"].T]


def _norm(x: Array, weight: Array) -> Array:
    normed: Array = x / np.sqrt((x**2).mean(-1, keepdims=True) + EPSILON) * weight
    return normed


def _heads(x: Array) -> Array:
    return x.reshape(len(x), -1, HEAD).transpose(1, 0, 2)


def _rotate(x: Array) -> Array:
    angles = np.outer(np.arange(x.shape[1]), ROPE_BASE ** (-np.arange(0, HEAD, 2) / HEAD))
    turned = (x[..., ::2] + 1j * x[..., 1::2]) * np.exp(1j * angles)
    return np.stack([turned.real, turned.imag], -1).reshape(x.shape)


def _tensors() -> dict[str, tuple[int, Array]]:
    random = np.random.default_rng(0)

    def matrix(kind: int, rows: int, columns: int) -> tuple[int, Array]:
        return kind, STEP * random.integers(-80, 81, (rows, columns)).astype(np.float64)

    def scales() -> tuple[int, Array]:
        return F32, random.integers(8, 25, WIDTH) / 16

    tensors = {"token_embd": matrix(F32, VOCABULARY, WIDTH), "output_norm": scales()}
    tensors["output"] = matrix(F16, VOCABULARY, WIDTH)
    for layer in range(LAYERS):
        block = {"attn_norm": scales(), "ffn_norm": scales()}
        block |= {f"attn_{part}": matrix(F16, WIDTH, WIDTH) for part in ("q", "output")}
        block |= {f"attn_{part}": matrix(F16, KV_HEADS * HEAD, WIDTH) for part in "kv"}
        block |= {f"ffn_{part}": matrix(Q8_0, HIDDEN, WIDTH) for part in ("gate", "up")}
        block["ffn_down"] = matrix(Q8_0, WIDTH, HIDDEN)
        tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in block.items()}
    return tensors


def write_model(path: Path, *, with_vocabulary: bool = False) -> None:
    """GGUF version 3: counts, settings, the tensors' names and places, and then their data."""
    settings: dict[str, str | float | list[str]] = {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "none",
        "llama.vocab_size": VOCABULARY,
        "llama.context_length": CONTEXT,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": HIDDEN,
        "llama.block_count": LAYERS,
        "llama.attention.head_count": HEADS,
        "llama.attention.head_count_kv": KV_HEADS,
        "llama.attention.layer_norm_rms_epsilon": EPSILON,
        "llama.rope.freq_base": ROPE_BASE,
    }
    if with_vocabulary:  # for a server, which turns tokens into text
        words = ["<unk>", "<s>", "</s>", "<0x0A>", *(f"w{n}" for n in range(4, VOCABULARY))]
        settings |= {"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": words}
    tensors = _tensors()
    head, data = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(settings)), b""
    head += b"".join(_text(key) + _setting(value) for key, value in settings.items())
    for name, (kind, values) in tensors.items():
        place = struct.pack(
            f"<I{values.ndim}QIQ", values.ndim, *values.shape[::-1], kind, len(data)
        )
        head += _text(f"{name}.weight") + place
        data += _aligned(_encoded(kind, values))
    path.write_bytes(_aligned(head) + data)


def _setting(value: str | float | list[str]) -> bytes:
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(_text, value))
    if isinstance(value, str):
        return struct.pack("<I", 8) + _text(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def _encoded(kind: int, values: Array) -> bytes:
    if kind != Q8_0:
        return values.astype("<f4" if kind == F32 else "<f2").tobytes()
    blocks = np.zeros(values.size // 32, Q8_BLOCK)
    blocks["scale"], blocks["values"] = STEP, values.reshape(-1, 32) / STEP
    return blocks.tobytes()


def _aligned(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)
