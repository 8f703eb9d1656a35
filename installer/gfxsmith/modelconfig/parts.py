"""A config as its parts: the language model, a vision tower, an audio encoder and so on."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gfxsmith.errors import UsageError
from gfxsmith.modelconfig.families import Family, family

MAX_DEPTH = 8
MAX_PARTS = 1000
MAX_NUMBER = 2**40

# Tables that describe something else than the network, whatever keys they hold.
_NOT_PARTS = ("quantization_config", "id2label", "label2id", "task_specific_params", "auto_map")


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
        """The value under the first of some synonyms. A list has one for each layer or stage."""
        key = self._first(keys)
        return [self._number(key, item) for item in _flat(self.values.get(key)) if item is not None]

    def sizes(self, *keys: str) -> list[int]:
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
    """The outermost first."""
    parts = []
    for part in _walk(config, source, (), _type_of(config)):
        parts.append(part)
        if len(part.path) > MAX_DEPTH or len(parts) > MAX_PARTS:
            raise UsageError(
                f"{source} passes the limit of {MAX_PARTS} tables, nested {MAX_DEPTH} deep",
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
