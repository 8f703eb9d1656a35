"""Hands an environment to validation, and judges the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gfxsmith.api.target import Target
from gfxsmith.cache import bytecode
from gfxsmith.config.settings import Settings
from gfxsmith.errors import ValidationError
from gfxsmith.events import Caution, Sink, Started
from gfxsmith.model.catalog import SMOKE, Catalog
from gfxsmith.model.host import Detection
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.recipe import Recipe, Variant
from gfxsmith.model.record import Installed, Record
from gfxsmith.model.report import Level, Report
from gfxsmith.model.subject import Component, Subject
from gfxsmith.toolchain.system import runtime_prefixes

KERNEL_PACKAGE = "gfxsmith_split_qkv"
_FAILURES_SHOWN = 3


def check(
    target: Target,
    detection: Detection,
    catalog: Catalog,
    settings: Settings,
    emit: Sink,
    *,
    kernel: Path | None = None,
    verifying: bool = False,
) -> Report:
    """`kernel` is the smoke kernel's package, where the environment does not hold it.

    An install answers only for its own components, and may be meant for another machine's GPU.
    """
    from gfxsmith.validate.levels import validate  # numpy is slow to import

    emit(Started("validating", f"for {', '.join(detection.build_for)}"))
    with subject_for(target, detection, catalog, settings, emit, kernel) as subject:
        if not verifying:
            recorded = target.record.components if target.record else {}
            ours = tuple(each for each in subject.components if each.name in recorded)
            subject = replace(subject, components=ours, expects_own_gpu=False)
        return validate(subject, catalog.archs, emit)


@contextmanager
def subject_for(
    target: Target,
    detection: Detection,
    catalog: Catalog,
    settings: Settings,
    emit: Sink,
    kernel: Path | None = None,
) -> Iterator[Subject]:
    """Its scratch folder lasts as long as the block."""
    python, record = target.python, target.record
    recorded = [record.rocm_prefix] if record and record.rocm_prefix else []
    prefixes = (*recorded, *runtime_prefixes(settings.environ, settings.sysroot))
    # Checks choose devices by their numbers under the user's own masks, so ours is left out.
    variables = target.variables(replace(detection, masked=True))
    env = {**target.environ, **variables}
    if not target.managed:
        env = bytecode.kept_in_cache(env, python, settings.cache_dir)
    with TemporaryDirectory(prefix="gfxsmith-") as scratch:
        yield Subject(
            python=python.executable,
            env=env,
            site=python.site,
            archs=detection.build_for,
            detection=detection,
            kernel=kernel or kernel_in(python) or python.purelib / KERNEL_PACKAGE,
            components=tuple(_components(target, catalog, emit)),
            scratch=Path(scratch),
            may_write_bytecode=target.managed or bytecode.VARIABLE in env,
            rocm_prefixes=tuple(dict.fromkeys(prefixes)),
        )


def kernel_in(python: Interpreter) -> Path | None:
    return next(filter(Path.is_dir, (folder / KERNEL_PACKAGE for folder in python.site)), None)


def gpus_of(detection: Detection) -> tuple[str, ...]:
    return tuple(gpu.runs_as for gpu in detection.gpus if gpu.visible)


def with_results(record: Record, report: Report, detection: Detection) -> Record:
    results = {"checks": report.checks, "caps": report.caps, "gpus": gpus_of(detection)}
    return record.model_copy(update=results)


def judge(report: Report, archs: tuple[str, ...], settings: Settings, result: object) -> None:
    """Raise if a check failed or --require is not met. The error carries `result`."""
    from gfxsmith.validate.require import unmet

    if failures := report.failures:
        lines = [f"{c.name} on {c.arch} ({c.level}): {c.detail}" for c in failures]
        more = [f"and {len(lines) - _FAILURES_SHOWN} more"] * (len(lines) > _FAILURES_SHOWN)
        message = "validation failed: " + "\n".join([*lines[:_FAILURES_SHOWN], *more])
        hint = "mend the cause above, and run the command again"
        raise ValidationError(message, hint=hint, result=result)
    if settings.require and (reason := unmet(report, Level(settings.require), archs)):
        hint = "run this where that level can be reached, or require less"
        raise ValidationError(reason, hint=hint, result=result)


def _components(target: Target, catalog: Catalog, emit: Sink) -> Iterator[Component]:
    """Those that are recorded, and any others that the environment turns out to have."""
    python = target.python
    recorded = target.record.components if target.record else {}
    for name in recorded.keys() - catalog.recipes.keys():
        emit(Caution(f"{name} is not checked: its recipe is gone; name its folder with --recipes"))
    for recipe in catalog.recipes.values():
        kept = recorded.get(recipe.name)
        variant = _recorded_variant(recipe, kept) or _likely_variant(recipe, python)
        found = python.find(variant.distributions)
        if recipe.name == SMOKE or not (found or (kept and kept.distribution)):
            continue
        if kept and found and found.version != kept.version:  # somebody has replaced it
            kept, variant = None, _likely_variant(recipe, python)
        yield Component(
            name=recipe.name,
            variant=variant.name,
            distribution=found.name if found else variant.distribution,
            options=kept.options if kept else {},
            checks=variant.checks,
            folder=recipe.folder,
            built=bool(kept and variant.source),
        )


def _recorded_variant(recipe: Recipe, kept: Installed | None) -> Variant | None:
    if not kept:
        return None
    indexed = recipe.variants[kept.variant_index : kept.variant_index + 1]
    return next((v for v in (*indexed, *recipe.variants) if v.name == kept.variant), None)


def _likely_variant(recipe: Recipe, python: Interpreter) -> Variant:
    """The first whose compiled files are all there."""

    def is_there(pattern: str) -> bool:
        return any(any(folder.glob(pattern)) for folder in python.site)

    fitting = (variant for variant in recipe.variants if all(map(is_there, variant.checks.code)))
    return next(fitting, recipe.variants[0])
