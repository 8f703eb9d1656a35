"""Give each unit a key made of content alone, so that its object serves in any folder."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from gfxsmith.builder.engine.work import Batch, Command, Source
from gfxsmith.errors import BuildError
from gfxsmith.files import file_digest, json_digest
from gfxsmith.model.job import BuildJob
from gfxsmith.model.units import Description, Group

KEY_FORMAT = 1
COMPILER_VARIABLES = (
    "CCC_OVERRIDE_OPTIONS",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
    "HIPCC_COMPILE_FLAGS_APPEND",
)


def identify(description: Description, job: BuildJob) -> list[Batch]:
    """All the units of each group that has any, as one batch."""
    digest_of = cache(_tree_digest)
    commands: dict[str, Command] = {}
    sources: dict[str, dict[str, Source]] = {}
    try:
        for unit in description.units:
            if unit.group not in commands:
                group = description.groups[unit.group]
                commands[unit.group] = _command(unit.group, group, job, digest_of)
            path = unit.source
            key = json_digest([commands[unit.group].key, path.name, file_digest(path)])
            source = Source(path, key, unit.cpu_s, unit.memory_bytes, unit.kernels)
            if sources.setdefault(unit.group, {}).setdefault(key, source) is not source:
                raise BuildError(
                    f"the build hook of {job.name} lists {path.name} twice in {unit.group}",
                    hint="its symbols would be defined twice; list it once",
                )
    except OSError as error:
        raise BuildError(
            f"the build hook of {job.name} names {error.filename}: {error.strerror}",
            hint=f"check the sources and trees in {job.hook}",
        ) from error
    return [Batch(commands[name], tuple(found.values())) for name, found in sources.items()]


def tree_files(tree: Path) -> dict[str, Path]:
    """What a compiler can open in a tree, by relative name. A tree of one file is named "."."""
    if not tree.is_dir():
        return {".": tree}
    found: dict[str, Path] = {}
    for folder, subfolders, names in os.walk(tree, followlinks=True):
        here = Path(folder)
        above = {path.resolve() for path in (here, *here.parents) if path.is_relative_to(tree)}
        subfolders[:] = [
            name
            for name in subfolders
            if name not in (".git", "__pycache__") and (here / name).resolve() not in above
        ]
        prefix = here.relative_to(tree)
        found |= {str(prefix / name): here / name for name in names if (here / name).is_file()}
    return found


def _tree_digest(tree: Path) -> str:
    return json_digest({name: file_digest(path) for name, path in tree_files(tree).items()})


def _command(name: str, group: Group, job: BuildJob, digest_of: Callable[[Path], str]) -> Command:
    toolchain = job.toolchain if group.compiler != "c++" else None
    if group.compiler != "c++" and not (toolchain and getattr(toolchain, group.compiler)):
        raise BuildError(
            f"{job.name} compiles {name} with {group.compiler}, which this build does not have",
            hint='a recipe asks for a full ROCm with build.compiler = "hip"',
        )
    trees = {mount: digest_of(path) for mount, path in group.trees.items()}
    # The toolchain's own variables hold paths of this machine, and its identity stands for them.
    own = job.toolchain.env if job.toolchain else {}
    variables = {
        variable: job.env[variable]
        for variable in COMPILER_VARIABLES
        if variable in job.env and job.env[variable] != own.get(variable)
    }
    facts = {
        "format": KEY_FORMAT,
        "compiler": [group.compiler, toolchain and toolchain.identity, job.host_identity],
        "flags": group.flags,
        "trees": trees,
        "variables": variables,
        "torch": job.torch_identity if group.needs_torch else None,
    }
    return Command(name, group, json_digest(facts), trees, variables)
