"""A tiny Whisper, run by whisper.cpp on a tone, and the same model in numpy."""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# whisper.cpp knows the special tokens by their places in the English models' vocabulary.
VOCABULARY, END, START, NO_TIMESTAMPS = 51864, 50256, 50257, 50362
WORDS, SPOKEN = 64, 6  # the tokens that are likely, and how many are compared
WIDTH, HEADS, MELS, AUDIO_CONTEXT, TEXT_CONTEXT = 128, 2, 80, 256, 32
RATE, FRAME, HOP, BINS = 16_000, 400, 160, 201
SECONDS = np.arange(2 * RATE) / RATE
AUDIO = (np.sin(2 * np.pi * (200 + 1500 * SECONDS) * SECONDS) / 2).astype(np.float32)
FILTERS = np.maximum(0, 1 - np.abs(np.arange(BINS) - np.linspace(2, 198, MELS)[:, None]) / 3)
MAGIC, F32, F16 = 0x67676D6C, 0, 1


def whisper_cpp_transcript(gpu: int | None) -> tuple[dict[str, object], bool]:
    """The first words, the logarithms of their probabilities, and whether the GPU found them."""
    import _pywhispercpp as api  # type: ignore[import-not-found]
    from pywhispercpp.model import Model  # type: ignore[import-not-found]

    write_model(Path("tiny.bin"))
    log: list[str] = []
    api.whisper_log_set(lambda level, text: log.append(text))
    model = Model(
        "tiny.bin",
        context_params={"use_gpu": gpu is not None, "gpu_device": gpu or 0},
        n_threads=1,
        no_timestamps=True,
        single_segment=True,
        suppress_blank=False,
        max_tokens=SPOKEN,
        temperature_inc=0.0,  # or it would try again, at random, as the words make no sense
        print_progress=False,
    )
    text = " ".join(segment.text for segment in model.transcribe(AUDIO))
    words = text.split()[:SPOKEN]
    chances = [api.whisper_full_get_token_data(model._ctx, 0, n).plog for n in range(len(words))]
    api.whisper_log_set(None)
    said = "".join(log)
    on_gpu = f"using ROCm{gpu} backend" in said and "failed to initialize ROCm" not in said
    return {"words": words, "log_probabilities": chances}, on_gpu


def whisper_cpp_transcript_reference() -> dict[str, object]:
    weights = _tensors()
    x = _gelu(_convolve(_spectrogram(), weights, "encoder.conv1"))
    x = _gelu(_convolve(x, weights, "encoder.conv2")[::2]) + weights["encoder.positional_embedding"]
    heard = _norm(_block(x, weights, "encoder.blocks.0."), weights, "encoder.ln_post")

    tokens, chances = [START, NO_TIMESTAMPS], []
    embedding = weights["decoder.token_embedding.weight"]
    for _ in range(SPOKEN):
        x = embedding[tokens] + weights["decoder.positional_embedding"][: len(tokens)]
        x = _norm(_block(x, weights, "decoder.blocks.0.", heard), weights, "decoder.ln")
        logits = embedding[:WORDS] @ x[-1]
        tokens.append(int(logits.argmax()))
        chances.append(float(logits.max() - np.log(np.exp(logits).sum() + END - WORDS)))
    return {"words": [f"w{token}" for token in tokens[2:]], "log_probabilities": chances}


def _spectrogram() -> Array:
    """As `[time, mel]`, with silence to the end of the model's context."""
    padded = np.pad(np.pad(AUDIO, (FRAME // 2, 0), "reflect"), (0, 2 * AUDIO_CONTEXT * HOP))
    frames = np.lib.stride_tricks.sliding_window_view(padded, FRAME)[::HOP][: 2 * AUDIO_CONTEXT]
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(power @ FILTERS.T, 1e-10))
    scaled: Array = np.maximum(levels, levels.max() - 8) / 4 + 1
    return scaled


def _convolve(x: Array, weights: dict[str, Array], name: str) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((1, 1), (0, 0))), 3, axis=0)
    out: Array = np.einsum("tik,oik->to", windows, weights[f"{name}.weight"], optimize=True)
    return out + weights[f"{name}.bias"].T


def _block(x: Array, weights: dict[str, Array], block: str, heard: Array | None = None) -> Array:
    """The decoder's also attends to what was `heard`. Its last row alone counts, so no mask."""

    def linear(x: Array, name: str) -> Array:
        return x @ weights[f"{block}{name}.weight"].T + weights.get(f"{block}{name}.bias", 0)

    def attend(x: Array, name: str, to: Array | None = None) -> Array:
        normed = _norm(x, weights, f"{block}{name}_ln")
        source = normed if to is None else to
        q, k, v = (
            linear(rows, f"{name}.{part}").reshape(len(rows), HEADS, -1).transpose(1, 0, 2)
            for part, rows in (("query", normed), ("key", source), ("value", source))
        )
        scores = np.exp(q @ k.transpose(0, 2, 1) / (WIDTH / HEADS) ** 0.5)
        attended = scores / scores.sum(-1, keepdims=True) @ v
        return linear(attended.transpose(1, 0, 2).reshape(x.shape), f"{name}.out")

    x = x + attend(x, "attn")
    if heard is not None:
        x = x + attend(x, "cross_attn", heard)
    return x + linear(_gelu(linear(_norm(x, weights, f"{block}mlp_ln"), "mlp.0")), "mlp.2")


def _norm(x: Array, weights: dict[str, Array], name: str) -> Array:
    normed: Array = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return normed * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _gelu(x: Array) -> Array:
    gate: Array = np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))
    return x / 2 * (1 + gate)


def _tensors() -> dict[str, Array]:
    """Every value is exact in 16 bits. The unlikely tokens all have the logit 0."""
    random = np.random.default_rng(0)  # with which each word leads the next by 0.3 or more

    def draw(*shape: int, step: float = 2**-9) -> Array:
        return step * random.integers(-80, 81, shape).astype(np.float64)

    embedding = np.zeros((VOCABULARY, WIDTH))
    embedding[:WORDS] = draw(WORDS, WIDTH, step=2**-7)
    tensors = {"decoder.token_embedding.weight": embedding}
    tensors["encoder.positional_embedding"] = draw(AUDIO_CONTEXT, WIDTH)
    tensors["decoder.positional_embedding"] = draw(TEXT_CONTEXT, WIDTH, step=2**-4)
    for name, inputs in (("encoder.conv1", MELS), ("encoder.conv2", WIDTH)):
        tensors |= {f"{name}.weight": draw(WIDTH, inputs, 3), f"{name}.bias": draw(WIDTH, 1)}
    attentions = ["encoder.blocks.0.attn", "decoder.blocks.0.attn", "decoder.blocks.0.cross_attn"]
    mlps = ["encoder.blocks.0.mlp", "decoder.blocks.0.mlp"]
    for name in ("encoder.ln_post", "decoder.ln", *(f"{each}_ln" for each in attentions + mlps)):
        tensors |= {f"{name}.weight": 1 + draw(WIDTH), f"{name}.bias": draw(WIDTH)}
    layers = {f"{name}.0": (4 * WIDTH, WIDTH) for name in mlps}
    layers |= {f"{name}.2": (WIDTH, 4 * WIDTH) for name in mlps}
    for part in ("query", "key", "value", "out"):
        layers |= {f"{name}.{part}": (WIDTH, WIDTH) for name in attentions}
    for name, shape in layers.items():
        tensors[f"{name}.weight"] = draw(*shape)
        if not name.endswith("key"):
            tensors[f"{name}.bias"] = draw(shape[0])
    return tensors


def write_model(path: Path) -> None:
    """whisper.cpp's own format: sizes, the mel filters, the words, and then each tensor."""
    sizes = [VOCABULARY, AUDIO_CONTEXT, WIDTH, HEADS, 1, TEXT_CONTEXT, WIDTH, HEADS, 1, MELS]
    parts = [_integers(MAGIC, *sizes, F16, MELS, BINS), FILTERS.astype("<f4").tobytes()]
    words = [f" w{token}".encode() for token in range(WORDS)]
    parts += [_integers(WORDS), *(_integers(len(word)) + word for word in words)]
    for name, values in _tensors().items():
        kind = F16 if name.endswith("weight") and values.ndim > 1 else F32
        parts.append(_integers(values.ndim, len(name), kind, *values.shape[::-1]) + name.encode())
        parts.append(values.astype("<f2" if kind == F16 else "<f4").tobytes())
    path.write_bytes(b"".join(parts))


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)
