"""`inspect`: the gfx targets inside a file or an environment."""

import re
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.binaries.inspection import Inspection
from gfxsmith.binaries.scan import scan
from gfxsmith.binaries.targets import ARCH_PATTERN, Target
from gfxsmith.catalog.archs import load_archs
from gfxsmith.config.settings import Settings

_WITH_MODES = re.compile(rf"{ARCH_PATTERN}(?::(?:xnack|sramecc)[+-]){{1,2}}")


@dataclass(frozen=True, slots=True)
class Inspected:
    """`archs` are those asked about, with any modes that were typed. Nothing is detected."""

    inspection: Inspection
    archs: tuple[str, ...]


def inspect(path: Path, settings: Settings) -> Inspected:
    archs = _asked(settings.arch)
    # Of a managed environment, only the generation in use counts.
    if (path / "generations").is_dir() and (path / "current").is_symlink():
        path /= "current"
    return Inspected(scan(path), archs)


def _asked(texts: tuple[str, ...]) -> tuple[str, ...]:
    names = {arch.as_str() for arch in load_archs().parse(texts)}
    exact = {Target.parse(found) for found in _WITH_MODES.findall(" ".join(texts).lower())}
    return tuple(sorted(names - {target.arch for target in exact} | set(map(str, exact))))
