"""Reads the attention of each part of a model: its heads, types, windows and soft caps."""

import re
import tomllib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

from gfxsmith.base.errors import UsageError

MAX_DEPTH = 8
MAX_PARTS = 1000
MAX_NUMBER = 2**40
# Tables that describe something else than the network, whatever keys they hold.
_NOT_PARTS = ("quantization_config", "id2label", "label2id", "task_specific_params", "auto_map")
_SIZE = (
    "head_dim", "attention_head_dim", "d_kv", "kv_channels", "d_head", "dim_head", "head_size",
    "attention_head_size", "resampler_head_dim",
)  # fmt: skip
_SIZE_OF_SOME_LAYERS = (
    "global_head_dim",
    "swa_head_dim",
    "cross_head_dim",
    "perceiver_resampler_attention_head_dim",
)
_COUNT = ("num_attention_heads", "attention_heads", "num_heads", "n_heads", "n_head", "heads")
_WIDTH = (
    "hidden_size", "d_model", "n_embd", "n_embed", "embed_dim", "dim", "hidden_dim", "emb_dim",
    "width", "hidden_sizes",
)  # fmt: skip
# A further stack of layers in the same table: encoder_attention_heads, pred_num_attention_heads.
_STACK = re.compile(r"(\w{1,40}?_)(?:num_)?attention_heads")
_WINDOW = ("sliding_window", "sliding_window_size", "sliding_windows", "attention_window_size")
_SOFTCAP = ("attn_logit_softcapping", "attn_logits_soft_cap", "max_attn_value")
_DROPOUT = (
    "attention_dropout", "attention_probs_dropout_prob", "attn_pdrop", "attn_dropout",
    "attention_dropout_prob", "attention_dropout_rate", "attn_dropout_prob",
)  # fmt: skip
BOTH = frozenset({"fp16", "bf16"})
_NAMES = {"float16": "fp16", "half": "fp16", "fp16": "fp16", "bfloat16": "bf16", "bf16": "bf16"}
# Loaders of these formats switch to fp16 whatever the config says. fp8 and mxfp4 keep the type.
_FP16_QUANTIZERS = ("awq", "gptq", "bitsandbytes", "exl2", "eetq", "aqlm")


@dataclass(frozen=True, slots=True)
class Family:
    """A row of families.toml, which explains the fields. An unknown family has no `defaults`."""

    defaults: Mapping[str, object] = field(default_factory=dict)
    keys: Mapping[str, str] = field(default_factory=dict)
    parts: Mapping[str, str] = field(default_factory=dict)
    attention: bool = True
    doubt: str = ""


def family(model_type: str) -> Family:
    """Look up a model type in families.toml."""
    return _families().get(model_type.strip().lower(), Family())


@cache
def _families() -> dict[str, Family]:
    rows = tomllib.loads(files(__package__).joinpath("families.toml").read_text(encoding="utf-8"))
    table = {name: Family(attention=False) for name in rows.pop("without_attention")}
    for name, row in rows.items():
        table |= dict.fromkeys([name, *row.pop("also", [])], Family(**row))
    return {name.lower(): family for name, family in table.items()}


@dataclass(frozen=True, slots=True)
class Part:
    """One table of a config, over its family's defaults. `path` is empty for the outermost."""

    source: str
    path: tuple[str, ...]
    model_type: str
    family: Family
    stated: dict[str, Any]

    @property
    def values(self) -> Mapping[str, Any]:
        return ChainMap(self.stated, dict(self.family.defaults))

    @property
    def label(self) -> str:
        return ".".join(self.path) or "the config"

    def numbers(self, *keys: str) -> list[float]:
        """Read the value of the first of some synonyms. A list has one per layer or stage."""
        key = self._first(keys)
        return [self._number(key, item) for item in _flat(self.values.get(key)) if item is not None]

    def sizes(self, *keys: str) -> list[int]:
        """Read numbers as `numbers` does, requiring positive whole ones."""
        numbers = self.numbers(*keys)
        if any(number < 1 or number % 1 for number in numbers):
            raise self._wrong(self._first(keys), "a whole number above 0")
        return [int(number) for number in numbers]

    def _first(self, keys: Sequence[str]) -> str:
        """What the file says, under any name, comes before a default."""
        layers = (self.stated, self.values)
        return next((key for layer in layers for key in keys if layer.get(key) is not None), "")

    def _number(self, key: str, value: object) -> float:
        if not isinstance(value, int | float) or not abs(value) < MAX_NUMBER:
            raise self._wrong(key, "a number")
        return value

    def _wrong(self, key: str, wanted: str) -> UsageError:
        found = repr(self.values[key])[:40]
        return UsageError(
            f"{self.source}: {'.'.join((*self.path, key))} must be {wanted}, not {found}",
            hint="correct the file, or download it again",
        )


def parts_of(config: Mapping[str, Any], source: str) -> list[Part]:
    """Split a config into its parts, the outermost first."""
    parts = []
    for part in _walk(config, source, (), _type_of(config)):
        parts.append(part)
        if len(part.path) > MAX_DEPTH or len(parts) > MAX_PARTS:
            raise UsageError(
                f"{source} exceeds the limit of {MAX_PARTS} tables, nested {MAX_DEPTH} deep",
                hint="check that this is a model's config.json",
            )
    return parts


def _walk(
    table: Mapping[str, Any], source: str, path: tuple[str, ...], model_type: str
) -> Iterator[Part]:
    known = family(model_type)
    # MPT and DBRX keep their attention settings in a table of their own.
    stated = {**table, **_table(table.get("attn_config"))}
    for usual, own in known.keys.items():
        stated[usual] = stated.get(own, known.defaults.get(own))
    yield Part(source, path, model_type, known, stated)
    if not known.attention:
        return
    for layer, changes in _table(table.get("per_layer_config")).items():
        at = (*path, "per_layer_config", layer)
        yield Part(source, at, model_type, known, {**stated, **_table(changes)})
    omitted: dict[str, Any] = {key: {} for key in known.parts}
    for key, inner in {**omitted, **table}.items():
        if isinstance(inner, dict) and key not in (*_NOT_PARTS, "attn_config", "per_layer_config"):
            # Some families give a part no type, or that of the whole model.
            inner_type = _type_of(inner)
            if inner_type in ("", model_type):
                inner_type = known.parts.get(key, "")
            yield from _walk(inner, source, (*path, key), inner_type)


def _type_of(table: Mapping[str, Any]) -> str:
    """transformers writes `model_type`, and diffusers `_class_name`."""
    return str(table.get("model_type") or table.get("_class_name") or "")


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _flat(value: object) -> list[object]:
    items = value if isinstance(value, list) else [value]
    return [leaf for item in items for leaf in (item if isinstance(item, list) else [item])]


def mentions_heads(part: Part) -> bool:
    keys = [stack + key for stack in _stacks(part) for key in _COUNT]
    # Around a text_config, a head size on its own serves something else, such as position codes.
    if "text_config" not in part.values:
        keys += (*_SIZE, "qk_nope_head_dim")
    return any(part.values.get(key) is not None for key in keys)


def head_dims(part: Part) -> set[int]:
    """Return a part's head sizes as they reach the kernel, or none if it does not state them."""
    sizes = _latent(part) or _stated(part) or _divided(part)
    if sizes:
        sizes.update(size for key in _SIZE_OF_SOME_LAYERS for size in part.sizes(key))
    (multiple, *_) = part.sizes("pad_head_dim_to_multiple_of") or [1]
    return {size + -size % multiple for size in sizes}


def _latent(part: Part) -> set[int]:
    """MLA: a query is two pieces joined, values are padded to match, and `head_dim` is neither."""
    plain = part.numbers("qk_nope_head_dim")
    if not plain:
        return set()
    query = int(plain[0] + sum(part.numbers("qk_rope_head_dim")[:1]))
    return {max([query, *part.sizes("v_head_dim")])} if query > 0 else set()


def _stated(part: Part) -> set[int]:
    # Where a family's `attention_head_dim` is its number of heads, it is no size.
    return set(part.sizes(*(key for key in _SIZE if key not in part.family.keys.values())))


def _divided(part: Part) -> set[int]:
    sizes: set[int] = set()
    for stack in _stacks(part):
        counts = part.sizes(*(stack + key for key in _COUNT))
        widths = part.sizes(*(stack + key for key in _WIDTH), *_WIDTH) if counts else []
        if len(counts) == 1:
            counts *= len(widths)
        # One width and several counts is a pyramid (Swin), whose width grows with the count.
        sizes.update(width // count for width, count in zip(widths, counts, strict=False))
    # SAM narrows some of its attention layers.
    sizes |= {size // rate for size in sizes for rate in part.sizes("attention_downsample_rate")}
    return sizes - {0}


def _stacks(part: Part) -> set[str]:
    """The prefixes under which this table describes stacks of layers."""
    found = filter(None, map(_STACK.fullmatch, part.stated))
    return {"", "encoder_", "decoder_", *(match[1] for match in found)}


def window(part: Part) -> bool:
    """Tell whether a part uses sliding-window attention."""
    if part.values.get("use_sliding_window") is False:
        return False
    layers = part.values.get("layer_types") or part.values.get("attention_layers")
    kinds = str(layers).lower() if isinstance(layers, list | str) else ""
    listed, sliding = "full" in kinds, "sliding" in kinds or "local" in kinds
    if not any(key in part.values for key in _WINDOW):
        return sliding
    if listed and not sliding:
        return False
    # Phi-3.5 and others switch the window off by making it longer than any sequence.
    return any(0 < size < _longest_sequence(part) for size in part.numbers(*_WINDOW))


def softcap(part: Part) -> bool:
    """Tell whether a part caps its attention scores.

    A cap on the final logits is applied outside the kernel.
    """
    return any(part.numbers(*_SOFTCAP))


def alibi(part: Part) -> bool:
    """Tell whether a part uses ALiBi position biases."""
    positions = str(part.values.get("position_embedding_type")).lower()
    return bool(part.values.get("alibi") or part.values.get("use_alibi")) or positions == "alibi"


def dropout(part: Part) -> bool | None:
    """Tell whether a part uses attention dropout, or return None if it does not say."""
    if not any(key in part.values for key in _DROPOUT):
        return None
    return any(part.numbers(*_DROPOUT))


def _longest_sequence(part: Part) -> float:
    rope = part.values.get("rope_scaling") or part.values.get("rope_parameters")
    stretched = isinstance(rope, dict) and "factor" in rope
    stated = part.numbers("max_position_embeddings")
    return stated[0] if stated and stated[0] > 0 and not stretched else float("inf")


def dtypes(parts: Sequence[Part]) -> tuple[frozenset[str], list[str]]:
    """Return the 16-bit types to build, and the doubts that widened them.

    The outermost type stated is the model's.
    """
    stated = [(part, name) for part in parts if (name := _stated_dtypes(part))]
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


def _stated_dtypes(part: Part) -> str:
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
