"""Validates an environment, for `verify` and for an install, also one gfxsmith did not make."""

import glob
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from gfxsmith.base.errors import GfxsmithError, UsageError, ValidationError
from gfxsmith.base.events import Note, Sink, Started, WarningEvent, discard
from gfxsmith.catalog.catalog import SMOKE, TORCH, Catalog
from gfxsmith.catalog.recipe import Recipe, Variant
from gfxsmith.config.load import NO_SIMULATOR
from gfxsmith.config.settings import Settings
from gfxsmith.environment import torch_guard
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.record import Installed, Record, replace_record
from gfxsmith.environment.report import Level, Report
from gfxsmith.hardware.host import Detection
from gfxsmith.hardware.simulator import Simulating, Simulator, find_simulator
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.environments import open_for_use
from gfxsmith.operations.plan import InstallPlan, refuse_without_compiler
from gfxsmith.operations.request import make_request
from gfxsmith.operations.services import Services, chosen_simulator
from gfxsmith.packages import interpreter
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.planner.plan import Action
from gfxsmith.planner.solver import resolve
from gfxsmith.scripts.first_use import DIRECTORY_VARIABLE
from gfxsmith.toolchain.downloaded import DEVEL
from gfxsmith.toolchain.installed import runtime_prefixes
from gfxsmith.validate import formats
from gfxsmith.validate.subject import Component, Subject

KERNEL_PACKAGE = "gfxsmith_split_qkv"
_FAILURES_SHOWN = 3
_NAME_ONE = "name a copy of rocjitsu with --simulator PATH"
# It needs none of ROCm's libraries but HIP, and nothing that is still to be built.
_OP = "silu_mul"


@dataclass(frozen=True, slots=True)
class VerifyResult:
    """An environment, its GPUs, and the results of its checks."""

    environment: Environment
    detection: Detection
    report: Report


def verify(settings: Settings, emit: Sink = discard) -> VerifyResult:
    """Run the checks again. Only a managed environment is written to, to store the results."""
    environment = open_for_use(settings, emit, trusting=True)
    known = catalog(settings, environment.record)
    detection = archs_for(settings, environment.record, emit, installing=False)
    with TemporaryDirectory(prefix="gfxsmith-") as scratch:
        kernel = None
        if not (environment.record or kernel_in(environment.python)):
            kernel = unpack_kernel(Path(scratch), environment, known, settings, detection, emit)
        report = check_environment(
            environment, detection, known, settings, emit, kernel=kernel, verifying=True
        )
    if (
        environment.managed
        and environment.record
        and detection.build_for == environment.record.archs
    ):
        replace_record(
            environment.python.prefix, with_results(environment.record, report, detection)
        )
    verified = VerifyResult(environment, detection, report)
    raise_on_failure(report, detection.build_for, settings, verified)
    return verified


def check_environment(
    environment: Environment,
    detection: Detection,
    catalog: Catalog,
    settings: Settings,
    emit: Sink,
    *,
    kernel: Path | None = None,
    verifying: bool = False,
    built: Collection[str] = (),
    compiler: Path | None = None,
) -> Report:
    """Run an environment's checks, and return the report.

    `kernel` is the smoke kernel's package, if it is not installed. An install checks only its own
    components, and may be meant for another machine's GPU. It names what it has `built`, and the
    ROCm tree of its `compiler`.
    """
    from gfxsmith.validate.run import validate  # numpy is slow to import

    emit(Started("validating", f"for {', '.join(detection.build_for)}"))
    with subject_for(environment, detection, catalog, settings, emit, kernel, verifying) as subject:
        prefixes = (*filter(None, [compiler]), *subject.rocm_prefixes)
        wanted = what_to_simulate(environment, detection, prefixes, built, catalog, settings, emit)
        if wanted.simulator:  # its tree may have the only HIP runtime that there is
            prefixes = (*subject.rocm_prefixes, *prefixes, wanted.simulator.library.parent.parent)
            subject = replace(subject, rocm_prefixes=prefixes)
        return validate(replace(subject, simulating=wanted), catalog.archs, emit)


@contextmanager
def subject_for(
    environment: Environment,
    detection: Detection,
    catalog: Catalog,
    settings: Settings,
    emit: Sink,
    kernel: Path | None = None,
    verifying: bool = True,
) -> Iterator[Subject]:
    """Describe an environment for validation, with a scratch directory that lasts the block."""
    python, record = environment.python, environment.record
    recorded = [record.rocm_prefix] if record and record.rocm_prefix else []
    prefixes = (*recorded, *runtime_prefixes(settings.environ, settings.sysroot))
    # Checks choose devices by their numbers under the user's own masks, so ours is left out.
    variables = environment.variables(replace(detection, masked=True))
    env = {**environment.environ, **variables}
    if not environment.managed:
        env = interpreter.with_bytecode_cache(env, python, settings.cache_dir)
    with TemporaryDirectory(prefix="gfxsmith-") as scratch:
        yield Subject(
            python=python.executable,
            env=env | {DIRECTORY_VARIABLE: f"{scratch}/kernels"},  # they are not the user's calls
            site=python.site,
            archs=detection.build_for,
            detection=detection,
            kernel=kernel or kernel_in(python) or python.purelib / KERNEL_PACKAGE,
            components=tuple(
                replace(component, is_thorough=bool(settings.require))
                for component in components_in(
                    environment, catalog, detection.build_for, emit, recorded_only=not verifying
                )
            ),
            scratch=Path(scratch),
            expects_own_gpu=verifying,
            may_write_bytecode=environment.managed or interpreter.BYTECODE_VARIABLE in env,
            rocm_prefixes=tuple(dict.fromkeys(prefixes)),
            unchecked=without_recipes(environment, catalog, emit),
        )


def kernel_in(python: Interpreter) -> Path | None:
    """Find the installed package of the smoke kernel."""
    return next(
        filter(Path.is_dir, (directory / KERNEL_PACKAGE for directory in python.site)), None
    )


def gpus_of(detection: Detection) -> tuple[str, ...]:
    """Return the arch that each visible GPU runs as."""
    return tuple(gpu.runs_as for gpu in detection.gpus if gpu.visible)


def with_results(record: Record, report: Report, detection: Detection) -> Record:
    """Return the record with a report's results stored in it."""
    results = {"checks": report.checks, "caps": report.caps, "gpus": gpus_of(detection)}
    return record.model_copy(update=results)


def raise_on_failure(
    report: Report, archs: tuple[str, ...], settings: Settings, result: object
) -> None:
    """Raise if a check failed or --require is not met. The error carries `result`."""
    from gfxsmith.validate.run import unmet

    if failures := report.failures:
        lines = [f"{c.name} on {c.arch} ({c.level}): {c.detail}" for c in failures]
        more = [f"and {len(lines) - _FAILURES_SHOWN} more"] * (len(lines) > _FAILURES_SHOWN)
        message = "validation failed: " + "\n".join([*lines[:_FAILURES_SHOWN], *more])
        hint = "fix the cause above, and run the command again"
        if all(check.level is Level.SIMULATED for check in failures):
            hint += "; if you doubt the simulator, add --simulator none and check on a GPU"
        raise ValidationError(message, hint=hint, result=result)
    if settings.require and (reason := unmet(report, Level(settings.require), archs)):
        hint = "run this where that level can be reached, or lower --require"
        raise ValidationError(reason, hint=hint, result=result)


def components_in(
    environment: Environment,
    catalog: Catalog,
    archs: Sequence[str],
    emit: Sink,
    *,
    recorded_only: bool = False,
) -> Iterator[Component]:
    """Yield the recorded components, and any others that turn out to be installed."""
    recorded = environment.record.components if environment.record else {}
    for name in (name for name in catalog.recipes if name != SMOKE):
        component = None
        if name in recorded:
            component = _recorded(catalog.recipes[name], recorded[name], environment.python)
        elif not recorded_only:
            component = _found(catalog.recipes[name], environment.python, emit)
        if component:
            recipe, python = catalog.recipes[name], environment.python
            harmful = (
                f for v in recipe.variants for f in torch_guard.harmful_files(v, python, archs)
            )
            mismatch = next((f"{path.name} breaks it" for path in harmful), "")
            mismatch = torch_guard.mismatch_of(recipe, python) or mismatch
            yield replace(component, misfit=mismatch, fix=_fix_command(name, environment, catalog))


def _fix_command(name: str, environment: Environment, catalog: Catalog) -> str:
    """--into replaces a torch that is not for ROCm only if a stack is named."""
    command, torch = f"gfxsmith install {name} {environment.flag}", environment.python.torch
    if environment.managed or not torch or torch.hip:
        return command
    stack = environment.record and environment.record.stack
    return f"{command} --stack {stack if stack in catalog.stacks else next(iter(catalog.stacks))}"


def without_recipes(environment: Environment, catalog: Catalog, emit: Sink) -> dict[str, str]:
    """Give the reason for each recorded component that cannot be checked."""
    names = (
        sorted(environment.record.components.keys() - catalog.recipes.keys())
        if environment.record
        else []
    )
    why = "its recipe is gone; name its directory with --recipes"
    for name in names:
        emit(WarningEvent(f"{name} is not checked: {why}"))
    return dict.fromkeys(names, why)


def _recorded(recipe: Recipe, kept: Installed, python: Interpreter) -> Component | None:
    """Describe a recorded component. It is checked even if it is gone, or no longer for ROCm."""
    indexed = recipe.variants[kept.variant_index : kept.variant_index + 1]
    named = (each for each in (*indexed, *recipe.variants) if each.name == kept.variant)
    variant = (next(named, None) or _likeliest(recipe.variants, python)).as_installed(kept.version)
    found = python.find(variant.distributions)
    if found and found.version != kept.version:  # somebody has replaced it
        return _component(recipe, _likeliest(recipe.variants, python), None, python)
    if found or kept.distribution or not variant.has_files:
        return _component(recipe, variant, kept, python)
    return None  # it comes inside another's wheel


def _found(recipe: Recipe, python: Interpreter, emit: Sink) -> Component | None:
    """A name is not enough where a CPU or CUDA build, or another project, has the same one."""
    named = [each for each in recipe.variants if python.find(each.distributions)]
    ours = [each for each in named if _is_recognised(each, python)]
    if ours:
        return _component(recipe, _likeliest(ours, python), None, python)
    if other := python.find(each.distribution for each in named if each.checks.found_by):
        emit(Note(f"{other.name} {other.version} is not checked: it is no known ROCm build."))
    return None


def _is_recognised(variant: Variant, python: Interpreter) -> bool:
    marks = variant.checks.found_by
    return marks is None or (bool(marks) and _files_exist([*marks, *variant.checks.code], python))


def _likeliest(variants: Iterable[Variant], python: Interpreter) -> Variant:
    """The first that is installed with all its compiled files."""

    def fit(variant: Variant) -> tuple[bool, bool]:
        return bool(python.find(variant.distributions)), _files_exist(variant.checks.code, python)

    return max(variants, key=fit)


def _files_exist(patterns: Iterable[str], python: Interpreter) -> bool:
    return all(
        any(glob.glob(pattern, root_dir=directory, recursive=True) for directory in python.site)  # noqa: PTH207
        for pattern in patterns
    )


def _component(
    recipe: Recipe, variant: Variant, kept: Installed | None, python: Interpreter
) -> Component:
    found = python.find(variant.distributions)
    return Component(
        name=recipe.name,
        variant=variant.name,
        distribution=found.name if found else next(iter(variant.distributions), None),
        options=kept.options if kept else {},
        checks=variant.checks,
        folder=recipe.folder,
        built=bool(kept and variant.source),
        seen_simulated=variant.tried in ("simulated", "gpu"),
        first_use=bool(kept and kept.first_use),
        partial=bool(kept and variant.first_use and kept.options.get(variant.first_use.called)),
    )


def unpack_kernel(
    directory: Path,
    environment: Environment,
    catalog: Catalog,
    settings: Settings,
    detection: Detection,
    emit: Sink,
) -> Path:
    """Build the smoke kernel or take it from the cache, and unpack it into `directory`."""
    alone = replace(
        settings, components=(SMOKE,), options={}, for_model=(), training=False, python=None
    )
    plan = resolve(make_request(alone, catalog, environment, detection, emit), catalog)
    refuse_without_compiler(plan)
    services = Services(settings, emit)
    builder = services.builder(plan, environment.python)
    step, toolchain = plan.steps[-1], services.toolchain_for(plan, environment.python)
    key = builder.key_for(step, toolchain, {})
    wheel = builder.cached(step, key) or builder.build(step, toolchain, key)
    with zipfile.ZipFile(wheel.path) as archive:
        archive.extractall(directory)
    return directory / KERNEL_PACKAGE


def save(
    report: Report,
    *,
    junit: Path | None = None,
    markdown: Path | None = None,
    add_to: Path | None = None,
) -> None:
    """Write a report as JUnit or Markdown. `add_to` is a Markdown file to append to."""
    wanted = ((junit, "w", formats.junit), (markdown, "w", formats.markdown))
    for path, mode, render in (*wanted, (add_to, "a", formats.markdown)):
        if path is None:
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open(mode, encoding="utf-8") as stream:
                stream.write(render(report))
        except OSError as error:
            raise UsageError(
                f"cannot write {path}: {error.strerror}", hint="check the path"
            ) from error


def what_to_simulate(
    environment: Environment,
    detection: Detection,
    prefixes: Sequence[Path],
    built: Collection[str],
    catalog: Catalog,
    settings: Settings,
    emit: Sink,
) -> Simulating:
    """Choose the simulator and what it runs.

    `prefixes` are the environment's ROCm trees, and `built` is what this command built.
    """
    everything = settings.require == Level.SIMULATED
    if settings.simulator == NO_SIMULATOR:
        return Simulating(why_not="--simulator none turns the simulator off" * everything)
    own = [directory / DEVEL for directory in environment.python.site]
    simulator = chosen_simulator(settings) or find_simulator([*own, *prefixes])
    has_gpus = set(detection.build_for) <= {gpu.runs_as for gpu in detection.in_use}
    if simulator or has_gpus or not everything:
        return Simulating(simulator, everything, frozenset(() if settings.locked else built))
    try:
        return Simulating(
            _download_simulator(environment, detection.build_for, catalog, settings, emit), True
        )
    except GfxsmithError as error:
        return Simulating(why_not=f"no simulator was found: {error.message}; {_NAME_ONE}")


def _download_simulator(
    environment: Environment, archs: Sequence[str], catalog: Catalog, settings: Settings, emit: Sink
) -> Simulator:
    """Download ROCm's development package for its simulator, which runs any release's HIP."""
    recorded = environment.record and environment.record.stack
    stacks = sorted(catalog.stacks.values(), key=lambda stack: stack.name != recorded)
    with_sdk = (stack for stack in stacks if stack.toolchain and stack.index)
    fitting = (s for s in with_sdk if not s.archs or set(archs) <= set(s.archs))
    if not (stack := next(fitting, None)):
        raise GfxsmithError(f"no stack has a development package for {', '.join(archs)}")
    toolchain = Services(settings, emit).toolchains.from_index(stack, archs, environment.python)
    assert toolchain.prefix is not None
    if not (simulator := find_simulator([toolchain.prefix])):
        raise GfxsmithError(f"the development package of {stack.name} has no simulator")
    return simulator


# One torch kernel on the GPU before a long build, so that a wrong stack costs seconds.


def preflight_torch(
    planned: InstallPlan,
    python: Interpreter,
    variables: Mapping[str, str],
    settings: Settings,
    emit: Sink,
) -> None:
    """Raise an error if torch fails on a GPU that is built for.

    A GPU that is not available is only a warning. `python` is the staged environment, with its
    packages, and `variables` are its run-time ones.
    """
    plan, detection = planned.plan, planned.detection
    builds = [s.title for s in plan.steps if s.action is Action.BUILD and s.name != SMOKE]
    usable = (gpu for gpu in detection.in_use if gpu.hip_index is not None)
    gpus = {gpu.runs_as: gpu for gpu in usable if gpu.runs_as in plan.build_for}
    step = next((step for step in plan.steps if step.name == TORCH), None)
    if not (builds and gpus and python.torch and step and _OP in step.variant.checks.ops):
        return
    from gfxsmith.validate.components import check_components  # numpy is slow to import
    from gfxsmith.validate.gpu import split_qkv

    record = Record(archs=plan.build_for, variables=variables)
    staged = replace(planned.environment, interpreter=python, record=record)
    one_op = step.variant.checks.model_copy(update={"ops": (_OP,)})
    torch = Component(TORCH, step.variant.name, TORCH, step.options, one_op, step.recipe.folder)
    with subject_for(
        staged, detection, planned.catalog, settings, emit, verifying=False
    ) as subject:
        subject = replace(subject, components=(torch,), archs=tuple(gpus))
        checks = check_components(subject, list(gpus.values()), partial(split_qkv, subject), emit)
    if failures := Report(checks).failures:
        raise ValidationError(
            f"torch {python.torch.version} fails on {failures[0].detail}",
            hint=f"{', '.join(builds)} was not built, as it could not have run; fix the cause "
            "above (gfxsmith doctor looks for it), or choose another --stack",
        )
