"""The archs that gfxsmith knows, found by gfx name or by what is written on the box."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gfxsmith.errors import UsageError
from gfxsmith.model.arch import GpuArch
from gfxsmith.model.archinfo import ArchInfo
from gfxsmith.model.archwords import ArchWords

MAX_LIST_CHARS = 2000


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

    def archs_of_product(self, product: str) -> tuple[str, ...]:
        """gfx1100 for "AMD Radeon RX 7900 XTX" or "rx7900xtx". A few names cover two archs."""
        return ArchWords(self.rows).archs_of_product(product)

    def parse(self, texts: Iterable[str]) -> tuple[GpuArch, ...]:
        """The distinct archs in what a person typed, sorted by name."""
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
