"""The archs that gfxsmith knows, found by gfx name or by what is written on the box."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from gfxsmith.errors import UsageError
from gfxsmith.model.arch import Default, GpuArch, Known, arch_name, arch_of_version
from gfxsmith.model.archinfo import ArchInfo

MAX_LIST_CHARS = 2000
_MAX_PRODUCT_WORDS = 10
_HOW = "name an arch (gfx942), a product (MI300X, 'RX 7900 XTX') or default"
# Words that tell no two archs apart. "Pro" does in "Pro 5600M", but not in "PRO W7900".
_NOISE = re.compile(
    r"\((?:tm|r)\)|\b(?:amd|ati|radeon|instinct|graphics|gpu|series|accelerator|ai|oam|vf|hf|oc)\b"
    r"|\b\d+ ?gb\b|\bpro(?=\W*[vwr])|\brx|[\W_]"
)


def _product_key(text: str) -> str:
    return _NOISE.sub("", text.lower())


@dataclass(frozen=True, slots=True)
class ArchTable:
    """`rows` holds each known arch by name.

    `unrated` holds archs that drivers report but whose features have not been checked.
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
        return self.rows.get(name) or self.unrated.get(name) or ArchInfo(name)

    def exists(self, name: str) -> bool:
        return name in self.rows or name in self.unrated

    def arch_of_product(self, product: str) -> str | None:
        """gfx1100 for "AMD Radeon RX 7900 XTX", "rx7900xtx" and the like."""
        found = self._products().get(_product_key(product))
        return found[1] if found else None

    def parse(self, texts: Iterable[str]) -> tuple[GpuArch, ...]:
        """The distinct archs in what a person typed, sorted by name."""
        archs: list[GpuArch] = []
        for text in texts:
            if len(text) > MAX_LIST_CHARS:
                raise UsageError(f"a list of archs is limited to {MAX_LIST_CHARS} characters")
            items = [item.split() for item in re.split(r"[,;\n]", re.sub(r"[\"'\[\]]", " ", text))]
            if not any(items):
                raise UsageError("the list of archs is empty", hint=_HOW)
            archs += [arch for words in items for arch in self._parse_words(words)]
        return tuple(sorted(dict.fromkeys(archs), key=lambda arch: arch.as_str()))

    def _products(self) -> dict[str, tuple[str, str]]:
        return {
            _product_key(product): (product, row.name)
            for row in self.rows.values()
            for product in row.products
        }

    def _parse_words(self, words: list[str]) -> Iterator[GpuArch]:
        """Spaces both split a list and sit inside product names, so the longest name wins."""
        products: dict[str, tuple[str, str]] = {}
        start = blamed = 0
        while start < len(words):
            name = arch_name(words[start])
            if name or words[start].lower() == "default":
                yield Known(name) if name else Default()
                start = blamed = start + 1
                continue
            products = products or self._products()
            for end in range(min(len(words), start + _MAX_PRODUCT_WORDS), start, -1):
                if found := products.get(_product_key(" ".join(words[start:end]))):
                    yield Known(found[1])
                    blamed, start = start, end
                    break
            else:
                raise self._unknown(" ".join(words[blamed:]))

    def _unknown(self, text: str) -> UsageError:
        meant = self._meant(text.lower())
        hint = f"did you mean {meant}? Otherwise {_HOW}" if meant else _HOW
        return UsageError(f"{text[:80]!r} is not a gfx arch or a known AMD GPU", hint=hint)

    def _meant(self, text: str) -> str | None:
        if numbers := re.fullmatch(r"(\d\d?)\.(\d)\.(\d\d?)", text):
            return arch_of_version(*map(int, numbers.groups()))
        key = _product_key(text)
        group = re.match(r"gfx[\d-]+(?=x|-generic)", text)
        prefix = group[0].replace("-", "") if group else None
        members = [
            row.name
            for row in self.rows.values()
            if row.family == key or (prefix and row.name.startswith(prefix))
        ]
        if members:
            return f"one of {', '.join(members)}"
        spellings = {name: name for name in (*self.rows, "default")}
        spellings |= {key: f"{name} ({arch})" for key, (name, arch) in self._products().items()}
        if f"gfx{key}" in self.rows:
            return f"gfx{key}"
        nearest = get_close_matches(_product_key(text.partition(":")[0]), spellings, n=1)
        return spellings[nearest[0]] if nearest else None
