"""gfx architectures: their names, the table in data/archs.toml, and parsing what users type."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import cache, cached_property, lru_cache
from itertools import product
from pathlib import Path
from types import MappingProxyType
from typing import Any

from gfxsmith.base.errors import UsageError
from gfxsmith.hardware.features import (
    Atomic,
    ElemType,
    Features,
    MmaConfig,
    Plane,
    Scalar,
    ScaledMmaConfig,
    StorageType,
    TypeUsage,
)

_NAME = re.compile(r"(gfx[1-9][0-9]?[0-9][0-9a-f])(?::(?:sramecc|xnack)[+-]?)*")
_MATRIX_INPUTS = {
    "matrix-f16": {ElemType.F16},
    "matrix-bf16": {ElemType.BF16},
    "matrix-i8": {ElemType.I8},
    "matrix-fp8": {ElemType.E4M3, ElemType.E5M2, ElemType.E4M3_FNUZ, ElemType.E5M2_FNUZ},
    "matrix-f64": {ElemType.F64},
}
FEATURE_NAMES = frozenset({"mfma", "wmma", "wave32", "wave64", "scaled-mma", *_MATRIX_INPUTS})
MAX_LIST_CHARS = 2000
_MAX_PRODUCT_WORDS = 10
# Words that tell no two archs apart. "Pro" does in "Pro 5600M", but not in "PRO W7900".
_NOISE = re.compile(
    r"\((?:tm|r)\)|\b(?:amd|ati|radeon|instinct|graphics|gpu|series|accelerator|ai|oam|vf|hf|oc)\b"
    r"|\b\d+ ?gb\b|\bpro(?=\W*[vwr])|\brx|[\W_]"
)
DATA = Path(__file__).parents[1] / "data"
_SCALE_BLOCK = 32


@dataclass(frozen=True, slots=True)
class Known:
    """An arch that was detected, or named by the user."""

    name: str

    def as_str(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Default:
    """The guess when no arch is known. It builds what gfx1100 builds, yet is not equal to it."""

    def as_str(self) -> str:
        return "gfx1100"


GpuArch = Known | Default


def arch_name(text: str) -> str | None:
    """Normalise an arch name: gfx90a for `GFX90A:xnack-`.

    Return None for gfx000, a generic target, or any other text.
    """
    match = _NAME.fullmatch(text.strip().lower())
    return match[1] if match else None


def arch_of_version(major: int, minor: int, stepping: int) -> str | None:
    """Convert a version to an arch: 9.0.10 is gfx90a. None if the numbers spell no arch."""
    if not (0 < major < 100 and 0 <= minor < 10 and 0 <= stepping < 16):
        return None
    return f"gfx{major}{minor}{stepping:x}"


def arch_of_target_version(number: int) -> str | None:
    """Convert the driver's `gfx_target_version`: 90010 is gfx90a, and a CPU has 0."""
    return arch_of_version(number // 10_000, number // 100 % 100, number % 100)


def version_of_arch(name: str) -> str:
    """Return the spelling that HSA_OVERRIDE_GFX_VERSION takes: gfx90a is 9.0.10."""
    return f"{name[3:-2]}.{name[-2]}.{int(name[-1], 16)}"


@dataclass(frozen=True, slots=True)
class ArchInfo:
    """What is known of an arch. One that the table lacks has its name, and nothing else.

    The default wave size comes first. `override` is the customary HSA_OVERRIDE_GFX_VERSION for
    software that has no code for this arch. `lds_kib` is the local memory of one workgroup.
    `tarball` is the family in the name of AMD's tarball for it.
    """

    name: str
    family: str | None = None
    integrated: bool = False
    wave_sizes: tuple[int, ...] = ()
    products: tuple[str, ...] = ()
    features: Features = field(default_factory=Features)
    override: str | None = None
    matrix_unit: str | None = None
    lds_kib: int | None = None
    tarball: str | None = None

    @property
    def feature_names(self) -> frozenset[str]:
        """The members of `FEATURE_NAMES` that hold; recipes select on these."""
        inputs = {config.a_type.elem for config in self.features.mma}
        names = {name for name, elems in _MATRIX_INPUTS.items() if elems & inputs}
        if self.wave_sizes:
            names.add(f"wave{self.wave_sizes[0]}")
        if self.matrix_unit:
            names.add(self.matrix_unit)
        if self.features.scaled_mma:
            names.add("scaled-mma")
        return frozenset(names)


def features_json(info: ArchInfo) -> dict[str, object]:
    """Return the result of the `features` command, with every set sorted."""
    features = info.features
    usages = {str(storage): _words(uses) for storage, uses in features.storage_types.items()}
    return {
        "arch": info.name,
        "family": info.family,
        "integrated": info.integrated,
        "products": list(info.products),
        "feature_names": _words(info.feature_names),
        "wave_sizes": list(info.wave_sizes),
        "lds_kib": info.lds_kib,
        "plane": _words(features.plane),
        "cube_cluster": features.cube_cluster,
        "dynamic_line_size": features.dynamic_line_size,
        "storage_types": dict(sorted(usages.items())),
        "semantic_types": _words(features.semantic_types),
        "tma": _words(features.tma),
        "cmma": _configs(features.cmma),
        "mma": _configs(features.mma),
        "scaled_mma": _configs(features.scaled_mma),
    }


def _words(members: Iterable[str]) -> list[str]:
    return sorted(map(str, members))


def _configs(configs: Iterable[MmaConfig]) -> list[dict[str, int | str]]:
    def plain(value: object) -> int | str:
        return value if isinstance(value, int) else str(value)

    rows = [{f.name: plain(getattr(config, f.name)) for f in fields(config)} for config in configs]
    return sorted(rows, key=lambda row: tuple(row.values()))


@dataclass(frozen=True, slots=True)
class ArchTable:
    """The archs that gfxsmith knows.

    `rows` holds each known arch by name. `unrated` holds archs that drivers report but whose
    features have not been checked.
    """

    rows: Mapping[str, ArchInfo]
    unrated: Mapping[str, ArchInfo] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.rows)

    @property
    def families(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(row.family for row in self.rows.values() if row.family))

    def info(self, name: str) -> ArchInfo:
        """Return an arch's row, or an empty one if the arch is unknown."""
        return self.rows.get(name) or self.unrated.get(name) or ArchInfo(name)

    def exists(self, name: str) -> bool:
        return name in self.rows or name in self.unrated

    def archs_of_product(self, product: str) -> tuple[str, ...]:
        """Look up a product, such as "AMD Radeon RX 7900 XTX" or "rx7900xtx".

        A few have two archs.
        """
        return ArchWords(self.rows).archs_of_product(product)

    def parse(self, texts: Iterable[str]) -> tuple[GpuArch, ...]:
        """Parse the distinct archs in what a person typed, sorted by name."""
        reader = ArchWords(self.rows)
        archs: list[GpuArch] = []
        for text in texts:
            if len(text) > MAX_LIST_CHARS:
                raise UsageError(
                    f"a list of archs is limited to {MAX_LIST_CHARS} characters",
                    hint="name each arch once",
                )
            items = [item.split() for item in re.split(r"[,;\n]", re.sub(r"[\"'\[\]]", " ", text))]
            if not any(items):
                raise UsageError("the list of archs is empty", hint=reader.HOW)
            archs += [arch for words in items for arch in reader.read(words)]
        return tuple(sorted(dict.fromkeys(archs), key=lambda arch: arch.as_str()))


@lru_cache(maxsize=1024)
def _key(text: str) -> str:
    return _NOISE.sub("", text.lower().replace("_", " "))


class ArchWords:
    """A parser for arch and product names, which suggests corrections."""

    HOW = "name an arch (gfx942), a product (MI300X, 'RX 7900 XTX') or default"

    def __init__(self, rows: Mapping[str, ArchInfo]) -> None:
        self._rows = rows

    def archs_of_product(self, product: str) -> tuple[str, ...]:
        return tuple(self._products.get(_key(product), ()))

    def read(self, words: Sequence[str]) -> Iterator[GpuArch]:
        """Yield the archs that the words name.

        Spaces both split a list and sit inside product names, so the longest name wins.
        """
        start = error_start = 0
        while start < len(words):
            name = arch_name(words[start])
            if name or words[start].lower() == "default":
                yield Known(name) if name else Default()
                start = error_start = start + 1
                continue
            for end in range(min(len(words), start + _MAX_PRODUCT_WORDS), start, -1):
                if archs := self.archs_of_product(product := " ".join(words[start:end])):
                    break
            else:  # what is left over may be the misspelt end of the product before it
                raise self._unknown(" ".join(words[error_start:]))
            if len(archs) > 1:
                raise UsageError(
                    f"{product!r} is sold as both {' and '.join(archs)}",
                    hint="name the arch; `gfxsmith detect` on that machine shows it",
                )
            yield Known(archs[0])
            error_start, start = start, end

    @cached_property
    def _products(self) -> dict[str, dict[str, str]]:
        """By key, each arch with its spelling of the product."""
        products: dict[str, dict[str, str]] = {}
        for row in self._rows.values():
            for name in row.products:
                products.setdefault(_key(name), {})[row.name] = name
        return products

    def _unknown(self, text: str) -> UsageError:
        meant = self._suggestion(text.lower()[:80])
        hint = f"did you mean {meant}? Otherwise {self.HOW}" if meant else self.HOW
        return UsageError(f"{text[:80]!r} is not a gfx arch or a known AMD GPU", hint=hint)

    def _suggestion(self, text: str) -> str | None:
        if numbers := re.fullmatch(r"(\d\d?)\.(\d)\.(\d\d?)", text):
            return arch_of_version(*map(int, numbers.groups()))
        if members := self._group(text):
            return f"one of {', '.join(members)}"
        key = _key(text.partition(":")[0])
        if f"gfx{key}" in self._rows:
            return f"gfx{key}"
        spellings = {name: name for name in (*self._rows, "default")}
        for product_key, archs in self._products.items():
            spellings[product_key] = " or ".join(f"{name} ({arch})" for arch, name in archs.items())
        same_start = [spelling for spelling in spellings if spelling[0] == key[:1]]
        nearest = get_close_matches(key, same_start, n=1) or get_close_matches(key, spellings, n=1)
        return spellings[nearest[0]] if nearest else None

    def _group(self, text: str) -> list[str]:
        """The members of "RDNA 3", "gfx110X-all" or "gfx11-generic"."""
        stem = re.match(r"gfx[\d-]+(?=x|-generic)", text)
        return [
            row.name
            for row in self._rows.values()
            if row.family == _key(text) or (stem and row.name.startswith(stem[0].replace("-", "")))
        ]


@cache
def load_archs() -> ArchTable:
    data = tomllib.loads((DATA / "archs.toml").read_text(encoding="utf-8"))
    rows = {}
    for family, facts in data["families"].items():
        features = _features(facts, data["types"])
        for name, row in facts["archs"].items():
            rows[name] = ArchInfo(
                name=name,
                family=family,
                integrated=row.get("integrated", False),
                wave_sizes=tuple(facts["wave_sizes"]),
                products=tuple(row.get("products", ())),
                features=features,
                override=row.get("override"),
                tarball=next((k for k, archs in data["tarballs"].items() if name in archs), None),
                matrix_unit=facts.get("matrix_unit"),
                lds_kib=facts["lds_kib"],
            )
    unrated = {name: ArchInfo(name, **row) for name, row in data["unrated"].items()}
    return ArchTable(MappingProxyType(rows), MappingProxyType(unrated))


def _features(family: dict[str, Any], types: dict[str, list[str]]) -> Features:
    mma = frozenset(MmaConfig(*form) for form in _forms(family.get("mma", [])))
    scaled = frozenset(
        ScaledMmaConfig(*form, Scalar(ElemType.UE8M0), form[-1] // _SCALE_BLOCK)
        for form in _forms(family.get("scaled_mma", []))
    )
    return Features(
        plane=frozenset({Plane.OPS}),
        dynamic_line_size=True,
        storage_types=dict(_storage_types(family, types)),
        cmma=mma,
        mma=mma,
        scaled_mma=scaled,
    )


def _forms(rows: list[dict[str, Any]]) -> Iterator[tuple[Scalar, Scalar, Scalar, int, int, int]]:
    for row in rows:
        inputs = [Scalar(ElemType(name)) for name in row["ab"]]
        for a_type, b_type, shape in product(inputs, inputs, row["shapes"]):
            m, n, k = map(int, shape.split("x"))
            yield a_type, b_type, Scalar(ElemType(row["cd"])), m, n, k


def _storage_types(
    family: dict[str, Any], types: dict[str, list[str]]
) -> Iterator[tuple[StorageType, frozenset[TypeUsage]]]:
    for name in types["scalar"]:
        yield Scalar(ElemType(name)), TypeUsage.all_scalar()
    for name in family.get("narrow_types", ()):
        yield Scalar(ElemType(name)), frozenset({TypeUsage.CONVERSION, TypeUsage.BUFFER})
    for name in types["atomic"]:
        uses = {TypeUsage.ATOMIC_LOAD_STORE}
        if name in (*types["integer_atomic"], *family.get("atomic_add", ())):
            uses.add(TypeUsage.ATOMIC_ADD)
        if name in (*types["integer_atomic"], *family.get("atomic_min_max", ())):
            uses.add(TypeUsage.ATOMIC_MIN_MAX)
        yield Atomic(ElemType(name)), frozenset(uses)
