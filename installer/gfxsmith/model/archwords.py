"""Reads the words that people use for a GPU."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property, lru_cache

from gfxsmith.errors import UsageError
from gfxsmith.model.arch import Default, GpuArch, Known, arch_name, arch_of_version
from gfxsmith.model.archinfo import ArchInfo

_MAX_PRODUCT_WORDS = 10
# Words that tell no two archs apart. "Pro" does in "Pro 5600M", but not in "PRO W7900".
_NOISE = re.compile(
    r"\((?:tm|r)\)|\b(?:amd|ati|radeon|instinct|graphics|gpu|series|accelerator|ai|oam|vf|hf|oc)\b"
    r"|\b\d+ ?gb\b|\bpro(?=\W*[vwr])|\brx|[\W_]"
)


@lru_cache(maxsize=1024)
def _key(text: str) -> str:
    return _NOISE.sub("", text.lower().replace("_", " "))


class ArchWords:
    HOW = "name an arch (gfx942), a product (MI300X, 'RX 7900 XTX') or default"

    def __init__(self, rows: Mapping[str, ArchInfo]) -> None:
        self._rows = rows

    def archs_of_product(self, product: str) -> tuple[str, ...]:
        return tuple(self._products.get(_key(product), ()))

    def read(self, words: Sequence[str]) -> Iterator[GpuArch]:
        """Spaces both split a list and sit inside product names, so the longest name wins."""
        start = blamed = 0
        while start < len(words):
            name = arch_name(words[start])
            if name or words[start].lower() == "default":
                yield Known(name) if name else Default()
                start = blamed = start + 1
                continue
            for end in range(min(len(words), start + _MAX_PRODUCT_WORDS), start, -1):
                if archs := self.archs_of_product(product := " ".join(words[start:end])):
                    break
            else:  # what is left over may be the misspelt end of the product before it
                raise self._unknown(" ".join(words[blamed:]))
            if len(archs) > 1:
                raise UsageError(
                    f"{product!r} is sold as both {' and '.join(archs)}",
                    hint="name the arch; `gfxsmith detect` on that machine shows it",
                )
            yield Known(archs[0])
            blamed, start = start, end

    @cached_property
    def _products(self) -> dict[str, dict[str, str]]:
        """By key, each arch with its spelling of the product."""
        products: dict[str, dict[str, str]] = {}
        for row in self._rows.values():
            for product in row.products:
                products.setdefault(_key(product), {})[row.name] = product
        return products

    def _unknown(self, text: str) -> UsageError:
        meant = self._meant(text.lower()[:80])
        hint = f"did you mean {meant}? Otherwise {self.HOW}" if meant else self.HOW
        return UsageError(f"{text[:80]!r} is not a gfx arch or a known AMD GPU", hint=hint)

    def _meant(self, text: str) -> str | None:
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
