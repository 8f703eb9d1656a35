"""The 16-bit types that a model's attention may run in."""

from collections.abc import Sequence

from gfxsmith.modelconfig.parts import Part

BOTH = frozenset({"fp16", "bf16"})

_NAMES = {"float16": "fp16", "half": "fp16", "fp16": "fp16", "bfloat16": "bf16", "bf16": "bf16"}
# Loaders of these formats switch to fp16 whatever the config says. fp8 and mxfp4 keep the type.
_FP16_QUANTIZERS = ("awq", "gptq", "bitsandbytes", "exl2", "eetq", "aqlm")


def dtypes(parts: Sequence[Part]) -> tuple[frozenset[str], list[str]]:
    """The types, and the doubts that widened them. The outermost type stated is the model's."""
    stated = [(part, name) for part in parts if (name := _stated(part))]
    if not stated:
        return BOTH, ["it names no dtype, so both fp16 and bf16 are built"]
    outermost, main = min(stated, key=lambda pair: len(pair[0].path))
    # Without a type of its own, a model is loaded as its parts say, and none of them ranks first.
    deciding = [name for _, name in stated] if outermost.path else [main]
    if wide := [name for name in deciding if name not in _NAMES]:
        why = f"its dtype is {wide[0]}, which must be cast for flash-attention"
        return BOTH, [f"{why}, so both fp16 and bf16 are built"]
    others = [(f"{part.label} is {name}", name) for part, name in stated]
    for part in parts:
        others += _of_quantizer(part.values.get("quantization_config"))
    for why, name in others:
        if _NAMES.get(name, _NAMES[main]) != _NAMES[main]:
            return BOTH, [f"its dtype is {main} but {why}, so both fp16 and bf16 are built"]
    return frozenset({_NAMES[main]}), []


def _stated(part: Part) -> str:
    return _spelled(part.values.get("dtype") or part.values.get("torch_dtype"))


def _spelled(value: object) -> str:
    return str(value or "").strip().lower().removeprefix("torch.")[:40]


def _of_quantizer(settings: object) -> list[tuple[str, str]]:
    if not isinstance(settings, dict):
        return []
    method = _spelled(settings.get("quant_method"))
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        method = "bitsandbytes"
    compute = _spelled(settings.get("bnb_4bit_compute_dtype"))
    found = [(f"it computes in {compute}", compute)]
    if method in _FP16_QUANTIZERS:
        found.append((f"{method} models are often loaded as float16", "float16"))
    return found
