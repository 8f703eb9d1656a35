"""Checks that a component's libraries hold code for each arch."""

import glob
from collections.abc import Sequence
from pathlib import Path

from gfxsmith.binaries.scan import scan_files
from gfxsmith.binaries.verdict import Fit, Verdict
from gfxsmith.model.subject import Component
from gfxsmith.validate.outcome import Outcome, failed, passed, skipped


def check_code(
    component: Component, pattern: str, site: Sequence[Path], archs: Sequence[str]
) -> dict[str, Outcome]:
    """The outcome of one of the component's `code` patterns, for each arch."""
    root, files = _installed(pattern, site)
    if not files:
        missing = failed(
            f"no file matches {pattern}, so this is not a ROCm build of {component.name} (a CPU or "
            f"CUDA one?). To fix it, run `{_fix(component)}`"
        )
        return dict.fromkeys(archs, missing)
    inspection = scan_files(files, root=root)
    return {arch: _judged(component, pattern, arch, inspection.verdict(arch)) for arch in archs}


def _installed(pattern: str, site: Sequence[Path]) -> tuple[Path | None, list[Path]]:
    """The matches in the first folder that has the package, which hides any later copy."""
    for folder in site:
        if _matches(pattern.partition("/")[0], folder):
            return folder, [path for path in _matches(pattern, folder) if path.is_file()]
    return None, []


def _matches(pattern: str, folder: Path) -> list[Path]:
    # Unlike Path.glob, this raises on no pattern that a recipe's author can write.
    return [folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207


def _judged(component: Component, pattern: str, arch: str, verdict: Verdict) -> Outcome:
    """Others' libraries may keep some kernels for a few archs, or all of them somewhere else."""
    if verdict.fit is Fit.YES or (verdict.fit is Fit.PARTLY and not component.built):
        return passed(verdict.evidence)
    evidence = verdict.evidence
    if verdict.fit is Fit.HOST_ONLY:
        evidence = f"{pattern} holds no gfx code at all"
        if not component.built:
            return skipped(f"{evidence}, so it does not show which GPUs it serves")
    return failed(f"{evidence}. To fix it, run `{_fix(component)} --arch {arch}`")


def _fix(component: Component) -> str:
    return component.fix or f"gfxsmith install {component.name}"
