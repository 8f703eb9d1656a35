"""Makes an environment's record after an install, and the .pth files that Python starts with."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from gfxsmith.base.files import SCRIPTS_DIR, file_digest, json_digest, read_text
from gfxsmith.builder.wheel import Wheel
from gfxsmith.environment.activation import (
    DIRECTORIES_MODULE,
    VARIABLES_FILE,
    directories_pth,
    variables_pth,
)
from gfxsmith.environment.record import Installed, Record
from gfxsmith.environment.transaction import Transaction
from gfxsmith.hardware.arch import Default
from gfxsmith.operations.plan import InstallPlan
from gfxsmith.operations.run_settings import chosen_by, recorded, values_of
from gfxsmith.operations.sync import constrained_by, dropped_by, overruled_by
from gfxsmith.packages import dependencies
from gfxsmith.packages.interpreter import Distribution, Interpreter
from gfxsmith.packages.pylock import identity_of
from gfxsmith.planner.key import made_for, made_from, made_with
from gfxsmith.planner.plan import Action, Plan, Step
from gfxsmith.project.installed import with_checks
from gfxsmith.scripts import first_use
from gfxsmith.toolchain.toolchain import Toolchain

# These would steer every program in the environment, not only the compiler.
_FOR_BUILDS_ONLY = ("LD_LIBRARY_PATH", "PATH")
_MODULE = "_gfxsmith_rocm"
PATHS_FILE = "gfxsmith-paths.pth"


def run_variables(plan: Plan) -> dict[str, str]:
    """Gather the variables that the stack, the components and the plan set at run time."""
    return values_of(chosen_by(plan))


def record_of(
    planned: InstallPlan,
    before: Interpreter,
    python: Interpreter,
    wheels: Mapping[str, Wheel],
    toolchain: Toolchain | None,
) -> Record:
    """Make the record of an environment that was `before`, and is now `python`."""
    plan, earlier = planned.plan, planned.environment.record or Record(archs=planned.plan.build_for)
    components = {} if planned.locks else dict(earlier.components)
    for step in plan.steps:
        kept = earlier.components.get(step.name)
        if step.named or step.action is not Action.PRESENT:
            components[step.name] = _installed(step, planned, python, wheels.get(step.name), kept)
        elif kept and not step.variant.source:  # uv may have moved it for another's sake
            was, now = (each.find([kept.distribution]) for each in (before, python))
            if was and now and was.version == kept.version:
                components[step.name] = kept.model_copy(update={"version": now.version})
    users = {
        d.name: d.version for d in dependencies.user_packages(before, planned.environment.ours)
    }
    pins = planned.locks.pins if planned.locks else ()
    own = (d for d in python.distributions.values() if d.own)
    replaced = {kept.distribution for kept in components.values() if kept.key}
    built = {components[name].distribution for name in wheels if name in components}
    ours = {d.name: d.version for d in own if users.get(d.name) != d.version or d.name in built}
    record = Record(
        archs=plan.build_for,
        arch_is_default=isinstance(plan.arch, Default),
        stack=plan.stack.name if plan.stack else None,
        stack_distributions=tuple(filter(plan.stack.is_owner_of, ours)) if plan.stack else (),
        components=components,
        dropped=tuple(sorted(dropped_by(planned))),
        ignored={name: tuple(names) for name, names in overruled_by(planned).items()},
        constraints=constrained_by(planned, python),
        project=planned.translation if planned.translation.inputs else earlier.project,
        ours=ours,
        upgraded=tuple(sorted(ours.keys() & {*earlier.upgraded, *users} - replaced)),
        variables=run_variables(plan),
        identity=earlier.identity or json_digest(str(planned.environment.path))[:16],
        compiler_variables=_compiler_variables(plan, toolchain, earlier),
        pins={pin["name"]: json_digest(identity_of(pin)) for pin in pins},
        rocm_prefix=plan.rocm_prefix or (toolchain and toolchain.prefix) or earlier.rocm_prefix,
    )
    return record.model_copy(update={"settings": dict(recorded(chosen_by(plan), record, python))})


def as_done(step: Step, wheel: Wheel | None, python: Interpreter) -> Step:
    """Return the step with the action that was taken: cached, built or installed."""
    if wheel:
        return replace(step, action=Action.CACHED if wheel.was_cached else Action.BUILT)
    if step.action is Action.INSTALL:
        found = python.find(step.variant.distributions)
        version = found.version if found else step.version
        return replace(step, action=Action.INSTALLED, version=version)
    return step


def _compiler_variables(
    plan: Plan, toolchain: Toolchain | None, earlier: Record
) -> Mapping[str, str]:
    if all(step.variant.run.compiler == "none" for step in plan.steps):
        return {}
    if not (toolchain and toolchain.hipcc):
        return earlier.compiler_variables
    return {name: value for name, value in toolchain.env.items() if name not in _FOR_BUILDS_ONLY}


def _installed(
    step: Step,
    planned: InstallPlan,
    python: Interpreter,
    wheel: Wheel | None,
    kept: Installed | None,
) -> Installed:
    variant, plan = step.variant, planned.plan
    found = python.find(variant.distributions)
    built = variant.source is not None
    kept = kept if kept and built else Installed()
    if wheel:
        sha256 = step.wheel.sha256 if step.wheel else file_digest(wheel.path)
        built_with = planned.locks.lock.built_with(step.name) if planned.locks else {}
        kept = Installed(key=wheel.key, sha256=sha256, built_with=built_with)
    return Installed(
        asked=str(step.asked) if step.asked else None,
        variant=variant.name,
        variant_index=step.recipe.index_of(variant),
        distribution=found.name if found else None,
        version=found.version if found else None,
        options=step.options,
        made_for=json_digest(made_for(step, plan.build_for, python)) if built else "",
        made_from=json_digest(made_from(step)) if built else "",
        made_with=made_with(step, planned.environment.environ) if built else "",
        key=kept.key,
        sha256=kept.sha256,
        built_with=kept.built_with,
        folder=step.recipe.folder if step.recipe.is_own else None,
        extension=step.recipe.extension and with_checks(step.recipe.extension, python),
        commit=step.commit,
        listed=step.listed,
        needs=variant.needs,
        wants=tuple(each.name for each in plan.steps if each.name in variant.wants),
        paths=variant.run.paths,
        requires=variant.run.requires,
        first_use=step.defers,
    )


def rocm_pth_path(component: str, python: Interpreter) -> Path:
    """Return the path of the .pth file that lets a component find ROCm's libraries."""
    return python.purelib / f"gfxsmith-rocm-{component}.pth"


def start_up_path(component: str, python: Interpreter) -> Path:
    """Return the path of the environment's copy of a recipe's start-up module."""
    return python.purelib / f"_gfxsmith_start_{re.sub('[-.]', '_', component)}.py"


def rocm_pth_files(plan: Plan, python: Interpreter, toolchain: Toolchain | None) -> dict[Path, str]:
    """Return the files to write, once installed, for the components that need code at start-up."""
    files = {}
    for step in plan.steps:
        if step.action is Action.PRESENT and step not in plan.to_link:
            continue
        calls = list(_start_up_calls(step, plan, python, toolchain))
        lines = [f"import {_MODULE}; {_MODULE}.{call}\n" for call in calls]
        if calls:
            files[python.purelib / f"{_MODULE}.py"] = read_text(SCRIPTS_DIR / "rocm_libraries.py")
        if start_up := step.variant.run.start_up:
            module = start_up_path(step.name, python)
            files[module] = read_text(step.recipe.folder / start_up)
            lines.append(f"import {module.stem}\n")
        if (path := rocm_pth_path(step.name, python)).exists() or lines:
            files[path] = "".join(lines)
    return files


def _start_up_calls(
    step: Step, plan: Plan, python: Interpreter, toolchain: Toolchain | None
) -> Iterator[str]:
    """Yield the calls into scripts/rocm_libraries.py that a component needs."""
    run = step.variant.run
    opens_hip = run.opens_hip or run.compiler == "hip"  # the second brings ROCM_PATH
    if not (opens_hip or step in plan.to_link):
        return
    from gfxsmith.toolchain.libraries import library_directories, linked, modules_of

    def placed(paths: Iterable[Path]) -> list[str]:  # the next generation is in another directory
        return [str(path).removeprefix(f"{python.purelib}/") for path in paths]

    def found(names: Iterable[str]) -> Iterator[Distribution]:
        return filter(None, (python.find([name]) for name in names))

    if opens_hip and (modules := modules_of(found(step.variant.distributions))):
        yield f"share_runtime({modules!a})"
    is_whole = toolchain and plan.compiler and plan.compiler.whole
    directories = library_directories(
        python.site, toolchain.prefix if toolchain and is_whole else plan.rocm_prefix
    )
    if not (directories and step in plan.to_link):
        return
    names = (*step.variant.distributions, *(Requirement(r).name for r in step.requires))
    # What another program links must stay out of this process, where torch has its own.
    libraries = [] if run.starts_hip_program else linked(found(names), directories)
    for pattern in run.preloads:
        libraries += sorted(path for site in python.site for path in site.glob(pattern))[:1]
    yield f"provide{(modules_of(found(names)), placed(libraries), placed(directories))!a}"


def leftovers(plan: Plan, python: Interpreter) -> Iterator[Path]:
    """Yield what a replaced component had compiled into its directory, and would load again."""
    for step in plan.steps:
        patterns = () if step.action is Action.PRESENT else step.variant.run.leftovers
        if not (patterns and (found := python.find(step.variant.distributions))):
            continue
        from importlib.metadata import PathDistribution

        site = found.metadata.parent.resolve()
        listed = PathDistribution(found.metadata).files or ()
        own = {site / file for file in listed}
        tops = {site / file.parts[0] for file in listed if file.parts[0] != ".."}
        for path in sorted({path for pattern in patterns for path in site.glob(pattern)} - own):
            if path.is_file() and any(map(path.parent.resolve().is_relative_to, tops)):
                yield found.metadata.parent / path.relative_to(site)


def write_start_up_files(transaction: Transaction, python: Interpreter, record: Record) -> None:
    """Write the .pth files that make the environment work without activation."""
    paths = [path for kept in record.components.values() for path in kept.paths]
    seen = (
        directory / path
        for path in paths
        for directory in python.site
        if directory != python.purelib
    )
    inherited = [str(directory) for directory in seen if directory.is_dir()]
    pointing = directories_pth(record.directories)
    texts = {  # the module comes before the file that calls it
        f"{DIRECTORIES_MODULE}.py": pointing and read_text(SCRIPTS_DIR / "run_directories.py"),
        VARIABLES_FILE: variables_pth({**record.compiler_variables, **record.variables}) + pointing,
        PATHS_FILE: "".join(f"{path}\n" for path in (*paths, *inherited)),
    }
    if not any(kept.first_use for kept in record.components.values()):
        texts[first_use.SETTINGS] = ""
    for name, text in texts.items():
        if text:
            transaction.write(python.purelib / name, text)
        elif (python.purelib / name).exists():
            transaction.delete([python.purelib / name])
