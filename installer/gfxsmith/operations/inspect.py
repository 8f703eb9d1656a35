"""`inspect`: the gfx targets inside a file or an environment."""

import re
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.binaries.result import Inspection
from gfxsmith.binaries.scan import scan
from gfxsmith.binaries.targets import ARCH_PATTERN, TargetId
from gfxsmith.config.settings import Settings
from gfxsmith.hardware.arch import load_archs

_WITH_MODES = re.compile(rf"{ARCH_PATTERN}(?::(?:xnack|sramecc)[+-]){{1,2}}")


@dataclass(frozen=True, slots=True)
class InspectResult:
    """A scan, and the archs asked about, with any modes that were typed. Nothing is detected."""

    inspection: Inspection
    archs: tuple[str, ...]


def inspect(path: Path, settings: Settings) -> InspectResult:
    """Scan a file or directory for device code."""
    archs = _requested_archs(settings.arch)
    # Of a managed environment, only the generation in use counts.
    if (path / "generations").is_dir() and (path / "current").is_symlink():
        path /= "current"
    return InspectResult(scan(path), archs)


def _requested_archs(texts: tuple[str, ...]) -> tuple[str, ...]:
    names = {arch.as_str() for arch in load_archs().parse(texts)}
    exact = {TargetId.parse(found) for found in _WITH_MODES.findall(" ".join(texts).lower())}
    return tuple(sorted(names - {target_id.arch for target_id in exact} | set(map(str, exact))))
