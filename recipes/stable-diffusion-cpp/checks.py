"""A tiny FLUX, run by stable-diffusion.cpp from noise to an image, and the same model in numpy."""

import io
import json
import math
import re
from contextlib import redirect_stderr
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Tensors = dict[str, Array]

SIZE, SEED, SIGMAS = 64, 42, (1.0, 0.5, 0.0)
CHANNELS, SIDE = 16, SIZE // 16  # of the latent image, whose tokens are 2 by 2 pixels
WIDTH, AXES, TEXT_TOKENS, T5_WIDTH, CLIP_WIDTH = 128, (16, 56, 56), 256, 4096, 768
BLOCK = "double_blocks.0."
# TAESD's decoder, by the number of each layer. Its others are plain convolutions.
RESIDUAL, UPSAMPLING = (2, 3, 4, 7, 8, 9, 12, 13, 14, 17), (6, 11, 16)
EVERY = 5  # the pixels that are compared, in each direction


def stable_diffusion_image(gpu: int | None) -> tuple[list[object], bool]:
    """Some pixels, from 0 to 1, and whether the GPU computed them."""
    from stable_diffusion_cpp import StableDiffusion  # type: ignore[import-not-found]

    flux, decoder, pooled = _tensors()
    _write(Path("flux.safetensors"), flux)
    _write(Path("taesd.safetensors"), {f"decoder.layers.{k}": v for k, v in decoder.items()})
    _write(Path("clip.safetensors"), {"text_model.final_layer_norm.bias": pooled}, _empty_clip())
    with redirect_stderr(io.StringIO()) as log:
        model = StableDiffusion(
            diffusion_model_path="flux.safetensors",
            taesd_path="taesd.safetensors",
            clip_l_path="clip.safetensors",
            vae_decode_only=True,
            n_threads=1,
        )
        (image,) = model.generate_image(
            "a cat",
            width=SIZE,
            height=SIZE,
            seed=SEED,
            cfg_scale=1.0,
            sample_method="euler",
            sample_steps=len(SIGMAS) - 1,
            sigmas=",".join(map(str, SIGMAS)),
        )
    on_gpu = re.search(r"diffusion_model [\d.]+MB\(VRAM\)", log.getvalue()) is not None
    return (np.asarray(image.convert("RGB"))[::EVERY, ::EVERY] / 255).tolist(), on_gpu


def stable_diffusion_image_reference() -> list[object]:
    flux, decoder, pooled = _tensors()
    noise = np.array([_noise(index) for index in range(CHANNELS * (2 * SIDE) ** 2)])
    x = noise.reshape(CHANNELS, SIDE, 2, SIDE, 2).transpose(1, 3, 0, 2, 4).reshape(SIDE**2, -1)
    for sigma, lower in pairwise(SIGMAS):
        x = x + (lower - sigma) * _velocity(x, sigma, pooled, flux)
    latent = x.reshape(SIDE, SIDE, CHANNELS, 2, 2).transpose(0, 3, 1, 4, 2)
    image = _decode(latent.reshape(2 * SIDE, 2 * SIDE, CHANNELS), decoder)
    return list(image[::EVERY, ::EVERY].clip(0, 1).tolist())


def _noise(index: int) -> float:
    """Philox 4x32 and the Box-Muller transform, as in torch.randn on a GPU."""
    a, b, c, d = 0, 0, index, 0
    for turn in range(10):
        first, second = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        keys = (SEED + turn * 0x9E3779B9) % 2**32, turn * 0xBB67AE85 % 2**32
        a, b, c, d = second[0] ^ b ^ keys[0], second[1], first[0] ^ d ^ keys[1], first[1]
    return math.sqrt(-2 * math.log((a + 0.5) / 2**32)) * math.sin(math.tau * (b + 0.5) / 2**32)


def _velocity(x: Array, sigma: float, pooled: Array, weights: Tensors) -> Array:
    """One block with one head. With no T5, every token of the text is zero."""

    def linear(x: Array, name: str) -> Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def embed(x: Array, name: str) -> Array:
        return linear(_silu(linear(x, f"{name}.in_layer")), f"{name}.out_layer")

    def qkv(x: Array, kind: str, shift: Array, scale: Array) -> list[Array]:
        attention = f"{BLOCK}{kind}_attn"
        q, k, v = np.split(linear(_modulate(x, shift, scale), f"{attention}.qkv"), 3, -1)
        q = _unit(q) * weights[f"{attention}.norm.query_norm.scale"]
        return [q, _unit(k) * weights[f"{attention}.norm.key_norm.scale"], v]

    angles = 1000 * sigma * 10_000 ** (-np.arange(128) / 128)
    time = np.concatenate([np.cos(angles), np.sin(angles)])
    state = _silu(embed(time, "time_in") + embed(pooled, "vector_in"))
    of_image, of_text = (np.split(linear(state, f"{BLOCK}{k}_mod.lin"), 6) for k in ("img", "txt"))
    x, text = linear(x, "img_in"), linear(np.zeros((TEXT_TOKENS, T5_WIDTH)), "txt_in")
    q, k, v = qkv(x, "img", *of_image[:2])
    _, text_k, text_v = qkv(text, "txt", *of_text[:2])
    scores = np.exp(_rotate(q) @ np.concatenate([text_k, _rotate(k)]).T / WIDTH**0.5)
    attended = scores / scores.sum(-1, keepdims=True) @ np.concatenate([text_v, v])
    x = x + of_image[2] * linear(attended, f"{BLOCK}img_attn.proj")
    hidden = linear(_modulate(x, *of_image[3:5]), f"{BLOCK}img_mlp.0")
    x = x + of_image[5] * linear(_gelu(hidden), f"{BLOCK}img_mlp.2")
    last = np.split(linear(state, "final_layer.adaLN_modulation.1"), 2)
    return linear(_modulate(x, *last), "final_layer.linear")


def _unit(x: Array) -> Array:
    scaled: Array = x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6)
    return scaled


def _modulate(x: Array, shift: Array, scale: Array) -> Array:
    return _unit(x - x.mean(-1, keepdims=True)) * (1 + scale) + shift


def _rotate(x: Array) -> Array:
    places = (np.zeros(len(x)), *np.divmod(np.arange(len(x)), SIDE))
    rates = (10_000 ** (-np.arange(0, size, 2) / size) for size in AXES)
    angles = np.concatenate(list(map(np.outer, places, rates)), -1)
    turned = (x[:, ::2] + 1j * x[:, 1::2]) * np.exp(1j * angles)
    return np.stack([turned.real, turned.imag], -1).reshape(x.shape)


def _silu(x: Array) -> Array:
    gated: Array = x / (1 + np.exp(-x))
    return gated


def _gelu(x: Array) -> Array:
    gate: Array = np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))
    return x / 2 * (1 + gate)


def _decode(latent: Array, weights: Tensors) -> Array:
    """Images are `[row, column, channel]`."""

    def convolve(x: Array, name: object) -> Array:
        padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
        return np.tensordot(windows, weights[f"{name}.weight"], ((2, 3, 4), (1, 2, 3))) + (
            weights.get(f"{name}.bias", 0)
        )

    x = convolve(3 * np.tanh(latent / 3), 0).clip(0)
    for layer in sorted(RESIDUAL + UPSAMPLING):
        if layer in UPSAMPLING:
            x = convolve(x.repeat(2, 0).repeat(2, 1), layer)
        else:
            inner = convolve(convolve(x, f"{layer}.conv.0").clip(0), f"{layer}.conv.2").clip(0)
            x = (x + convolve(inner, f"{layer}.conv.4")).clip(0)
    return convolve(x, 18)


def _tensors() -> tuple[Tensors, Tensors, Array]:
    """FLUX, the decoder, and what CLIP says of any text. Every value is exact in 16 bits."""
    random = np.random.default_rng(0)

    def draw(*shape: int, size: float) -> Array:
        return random.normal(0, size, shape).astype(np.float16).astype(np.float64)

    def layer(name: object, *shape: int, gain: float = 1.0) -> Tensors:
        weight = draw(*shape, size=gain / math.prod(shape[1:]) ** 0.5)
        return {f"{name}.weight": weight, f"{name}.bias": draw(shape[0], size=0.1)}

    flux = layer("img_in", WIDTH, 4 * CHANNELS) | layer("txt_in", WIDTH, T5_WIDTH)
    for name, inputs in (("time_in", 256), ("vector_in", CLIP_WIDTH)):
        flux |= layer(f"{name}.in_layer", WIDTH, inputs) | layer(f"{name}.out_layer", WIDTH, WIDTH)
    for part in (f"{BLOCK}img", f"{BLOCK}txt"):
        flux |= layer(f"{part}_mod.lin", 6 * WIDTH, WIDTH, gain=2)
        flux |= layer(f"{part}_attn.qkv", 3 * WIDTH, WIDTH) | layer(
            f"{part}_attn.proj", WIDTH, WIDTH
        )
        flux |= layer(f"{part}_mlp.0", 4 * WIDTH, WIDTH) | layer(f"{part}_mlp.2", WIDTH, 4 * WIDTH)
        flux |= {f"{part}_attn.norm.{k}_norm.scale": np.full(WIDTH, 2.0) for k in ("query", "key")}
    flux |= layer("final_layer.adaLN_modulation.1", 2 * WIDTH, WIDTH)
    flux |= layer("final_layer.linear", 4 * CHANNELS, WIDTH)

    decoder = layer(0, 64, CHANNELS, 3, 3) | layer(18, 3, 64, 3, 3, gain=0.25)
    decoder["18.bias"] = np.full(3, 0.5)
    for number in UPSAMPLING:
        decoder[f"{number}.weight"] = layer(number, 64, 64, 3, 3)[f"{number}.weight"]
    for name in (f"{number}.conv.{part}" for number in RESIDUAL for part in (0, 2, 4)):
        decoder |= layer(name, 64, 64, 3, 3)
    return flux, decoder, draw(CLIP_WIDTH, size=1.0)


def _empty_clip() -> dict[str, tuple[int, ...]]:
    """CLIP's size is fixed. With these weights all zero, it gives the bias of its last layer."""
    width = CLIP_WIDTH
    parts = {f"self_attn.{part}_proj": (width, width) for part in ("q", "k", "v", "out")}
    layers = {**parts, "mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
    shapes: dict[str, tuple[int, ...]] = {"final_layer_norm.weight": (width,)}
    shapes["embeddings.token_embedding.weight"] = (49408, width)
    shapes["embeddings.position_embedding.weight"] = (77, width)
    for number in range(12):
        for name, shape in (*layers.items(), ("layer_norm1", (width,)), ("layer_norm2", (width,))):
            shapes[f"encoder.layers.{number}.{name}.weight"] = shape
            shapes[f"encoder.layers.{number}.{name}.bias"] = shape[:1]
    return {f"text_model.{name}": shape for name, shape in shapes.items()}


def _write(path: Path, tensors: Tensors, zeros: dict[str, tuple[int, ...]] | None = None) -> None:
    """A safetensors file. The `zeros` are a hole at its end, and take no space."""
    header, end = {}, 0
    for name, shape in ({k: v.shape for k, v in tensors.items()} | (zeros or {})).items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(values.astype("<f2").tobytes() for values in tensors.values())
        file.truncate(8 + len(text) + end)
