"""What a build runs in: its directory, Python and variables; disk, memory and time estimates."""

import errno
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import BuildError, FetchError, InstallError, UsageError
from gfxsmith.base.events import Note, Sink, WarningEvent, discard
from gfxsmith.base.files import remove
from gfxsmith.base.proc import Limits
from gfxsmith.base.text import format_duration, format_size
from gfxsmith.engine.resources import SHARE_OF_FREE_MEMORY, measure_resources
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.uv import InstallSpec, Uv
from gfxsmith.planner.key import build_flag_variables
from gfxsmith.planner.plan import Action, Plan, Step
from gfxsmith.toolchain.toolchain import Toolchain

# hipcc and the ninja files that torch writes pass paths through a shell.
_SHELL_SAFE = re.compile(r"[\w/.+@%-]+", re.ASCII)
_INHERITED = ("HOME", "USER", "LANG", "TMPDIR", "CC", "CXX", "LD_LIBRARY_PATH", "CCACHE_DIR")
# 1980, the earliest time that a zip file can hold.
_EPOCH = "315532800"
_LONG_BUILD_CPU_S = 60
# An allowance, not a measurement: the source, and the result as objects, library and wheel.
_SOURCE_BYTES, _COPIES = 2**30, 3
_NEARLY_FULL_BYTES = 2**26
_DISK_HINT = "free some space (gfxsmith cache prune), or choose another disk with {}"


@dataclass(frozen=True, slots=True)
class BuildOptions:
    """The user's choices for builds. With `yes`, too little disk or memory is only a warning."""

    cache_dir: Path
    environ: Mapping[str, str]
    limits: Limits
    offline: bool
    keep_failed: bool
    yes: bool
    is_for_a_model: bool


@contextmanager
def build_directory(parent: Path, name: str, *, keep_failed: bool, emit: Sink) -> Iterator[Path]:
    """Provide an empty build directory, and remove it afterwards.

    The caller holds the lock for `name`, so anything already there was left by a dead build.
    """
    if _SHELL_SAFE.fullmatch(str(parent)):
        directory = parent / name
        remove(directory)
        directory.mkdir(parents=True)
    elif _SHELL_SAFE.fullmatch(tempfile.gettempdir()):
        directory = Path(tempfile.mkdtemp(prefix=f"gfxsmith-{name}-"))
    else:
        raise UsageError(
            f"upstream builds cannot work in {parent} or {tempfile.gettempdir()}",
            hint="set TMPDIR to a directory with no spaces, quotes or accents in its path",
        )
    try:
        yield directory
    except BaseException:
        if keep_failed:
            emit(Note(f"The build directory is kept: {directory}"))
        else:
            remove(directory)
        raise
    remove(directory)


@contextmanager
def scratch_directory(parent: Path, name: str) -> Iterator[Path]:
    """Provide a build directory that needs no lock."""
    unique = f"{name}-{os.urandom(6).hex()}"
    with build_directory(parent, unique, keep_failed=False, emit=discard) as directory:
        yield directory


def build_python(
    uv: Uv, venv: Path, requires: InstallSpec, target: Interpreter, *, always_link: bool
) -> Path:
    """Make a temporary venv with the build requirements. It sees `target`'s packages too, last.

    Through a link, torch's headers have a path that a shell leaves alone, and that is the same for
    ccache in every environment.
    """
    python = uv.venv(venv, target.base_executable)
    seen = list(target.site)
    for number, directory in enumerate(target.site):
        if always_link or not _SHELL_SAFE.fullmatch(str(directory)):
            seen[number] = venv / f"target-{number}"
            seen[number].symlink_to(directory)
    uv.add_site_directories(venv, seen)
    if requires.requirements or requires.pinned:
        uv.install(python, requires)
    return python


# The variables of a build. It inherits a short list, so that a stale export cannot steer it.


def build_variables(
    environ: Mapping[str, str], toolchain: Toolchain | None, venv: Path, jobs: int
) -> dict[str, str]:
    """Make the environment variables of a build."""
    env = {name: environ[name] for name in _INHERITED if environ.get(name)} | build_flag_variables(
        environ
    )
    path = [str(venv / "bin"), environ.get("PATH", os.defpath)]
    if toolchain:
        libraries = [toolchain.env.get("LD_LIBRARY_PATH"), env.get("LD_LIBRARY_PATH")]
        env |= toolchain.env
        if any(libraries):
            env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
        if toolchain.hipcc and str(toolchain.hipcc.parent) not in path[1].split(os.pathsep):
            path.insert(1, str(toolchain.hipcc.parent))
    return env | {
        "PATH": os.pathsep.join(path),
        "MAX_JOBS": str(jobs),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs),
        "MAKEFLAGS": f"-j{jobs}",
        "SOURCE_DATE_EPOCH": _EPOCH,
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONNOUSERSITE": "1",
        "PYTHONUNBUFFERED": "1",  # or the log would not have errors in their order
        "PYTHONUTF8": "1",
    }


def with_recipe_variables(env: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Add a recipe's variables. Its flags go before the user's; the others override."""
    flags = {name: text for name, text in build_flag_variables(env).items() if "FLAGS" in name}
    return {**env, **{k: f"{v} {flags[k]}" if k in flags else v for k, v in own.items()}}


def ccache_variables(
    env: Mapping[str, str], toolchain: Toolchain, directory: Path, cache: Path
) -> dict[str, str]:
    """Send CMake's and torch's compiles through ccache, where it is installed."""
    if not (ccache := shutil.which("ccache", path=env["PATH"])):
        return {}
    return {
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": ccache for language in ("C", "CXX", "HIP")},
        "PYTORCH_NVCC": f"ccache {toolchain.hipcc}",
        "CCACHE_DIR": env.get("CCACHE_DIR", str(cache)),
        "CCACHE_BASEDIR": str(directory),
        "CCACHE_NOHASHDIR": "1",
        "LANG": "C.UTF-8",  # ccache hashes it, and a batch job's differs from a terminal's
        # hipcc is only a driver: its own date says nothing of the clang behind it.
        "CCACHE_EXTRAFILES": str(Path(toolchain.clang[0]).resolve()),
    }


def check_room_to_install(plan: Plan, environment: Path, options: BuildOptions, emit: Sink) -> None:
    """Check the disk space for the components whose recipes give their size."""
    cache = Path(options.environ.get("UV_CACHE_DIR", options.cache_dir / "uv"))
    steps = [s for s in plan.steps if s.action is not Action.PRESENT and s.variant.size_mb]
    # uv unpacks into its cache, and links from there where it can.
    needs = Counter({cache: sum(_size(step) for step in steps if not _is_unpacked(step, cache))})
    if _nearest_existing(cache).stat().st_dev != _nearest_existing(environment).stat().st_dev:
        needs[environment] = sum(map(_size, steps))
    what = f"installing {', '.join(step.name for step in steps)}"
    for directory, needed in needs.items():
        free = shutil.disk_usage(_nearest_existing(directory)).free
        hint = _DISK_HINT.format("GFXSMITH_HOME" if directory == cache else "--env")
        _check_room(what, f"in {directory}", needed, free, hint, options, emit)


def check_room_to_build(step: Step, directory: Path, options: BuildOptions, emit: Sink) -> None:
    """Check the disk space for a long build in `directory`, and the memory for one compiler."""
    if not (step.estimate and step.estimate.cpu_s >= _LONG_BUILD_CPU_S):
        return
    what = f"building {step.name}"
    needed = _SOURCE_BYTES + _COPIES * _size(step)
    free = shutil.disk_usage(_nearest_existing(directory)).free
    hint = _DISK_HINT.format("GFXSMITH_HOME")
    _check_room(what, f"in {directory.parent}", needed, free, hint, options, emit)
    if not options.limits.scheduler:
        needed = int(step.variant.build.job_memory_gb * 2**30)
        free = int(measure_resources(Limits()).memory_bytes / SHARE_OF_FREE_MEMORY)
        free += psutil.swap_memory().free
        hint = "close other programs, raise the container's limit, or build on another machine"
        _check_room(what, "of memory for one compiler", needed, free, hint, options, emit)


@contextmanager
def explaining_full_disk(environment: Path, cache_dir: Path) -> Iterator[None]:
    """Add the free disk space to an error that a full disk may have caused.

    Tools that run out of room blame the network or the source, or cannot say anything.
    """
    try:
        yield
    except (FetchError, BuildError, InstallError) as error:
        directories = (environment, cache_dir, Path(tempfile.gettempdir()))
        free, directory = min(
            (shutil.disk_usage(_nearest_existing(each)).free, each) for each in directories
        )
        state = f"{directory} has {format_size(free)} of space free"
        if any(os.strerror(number) in error.message for number in (errno.ENOSPC, errno.EDQUOT)):
            hint = f"{state}; {_DISK_HINT.format('GFXSMITH_HOME, --env or TMPDIR')}"
            raise InstallError(error.message, hint=hint, log=error.log) from error
        if free < _NEARLY_FULL_BYTES:
            error.hint = f"{state}, which may be the cause; otherwise {error.hint}"
        raise


def _check_room(
    what: str, where: str, needed: int, free: int, hint: str, options: BuildOptions, emit: Sink
) -> None:
    """The needs are rough, so only a shortage that they cannot explain stops the work."""
    if free >= needed:
        return
    text = f"{what} needs about {format_size(needed)} {where}, and {format_size(free)} is free"
    if free < needed / 2 and not options.yes:
        raise InstallError(text, hint=f"{hint}; or use --yes to try anyway")
    emit(WarningEvent(f"{text}; if it fails, {hint}"))


def _size(step: Step) -> int:
    return int((step.variant.size_mb or 0) * 2**20)


def _is_unpacked(step: Step, uv_cache: Path) -> bool:
    """Whether uv may have it already. It files wheels by origin, and then by name."""
    names = map(canonicalize_name, step.variant.distributions)
    patterns = (f"wheels-*/{origin}/{name}" for name in names for origin in ("pypi", "*/*"))
    return any(any(uv_cache.glob(pattern)) for pattern in patterns)


def _nearest_existing(path: Path) -> Path:
    return next(filter(Path.exists, (path, *path.parents)))


def jobs_for(step: Step, limits: Limits) -> int:
    """Count the compilers that this machine can run at once for a step."""
    return measure_resources(limits).jobs_for(int(step.variant.build.job_memory_gb * 2**30))


def describe_estimate(step: Step, options: BuildOptions) -> str:
    """Say how long a step takes to build on this machine."""
    assert step.estimate is not None
    jobs = jobs_for(step, options.limits)
    at_once = f"{jobs} jobs" if jobs > 1 else "one job"
    text = f"about {format_duration(step.estimate.cpu_s / jobs)} with {at_once} and nothing cached"
    if step.estimate.one_model_cpu_s and not options.is_for_a_model:
        sliced = format_duration(step.estimate.one_model_cpu_s / jobs)
        text += f"; with --for-model CONFIG, about {sliced} for a Llama-style model"
    return text
