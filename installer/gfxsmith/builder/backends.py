"""Makes wheel files: with the source's own backend, with a recipe's hook, or around an app."""

import base64
import csv
import hashlib
import io
import json
import platform
import re
import time
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, TypeVar

import pydantic
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gfxsmith.base import proc
from gfxsmith.base.errors import BuildError, TimeLimitReached
from gfxsmith.base.events import Note, Sink, WarningEvent
from gfxsmith.base.files import SCRIPTS_DIR, file_digest, publishing, write_json
from gfxsmith.base.proc import Limits
from gfxsmith.cache.shared import SharedCache
from gfxsmith.catalog.app import App, BuildStep
from gfxsmith.diagnose.errors import first_error
from gfxsmith.engine.archive import Archive
from gfxsmith.engine.objects import Object
from gfxsmith.engine.resources import measure_resources
from gfxsmith.engine.run import compile_units
from gfxsmith.engine.units import Assembly, BuildJob, Description, HookReply
from gfxsmith.packages import interpreter
from gfxsmith.packages.uv import Uv
from gfxsmith.planner.key import LOADER, SCRIPTS
from gfxsmith.toolchain.toolchain import Toolchain

AnyReply = TypeVar("AnyReply", bound=HookReply)
PROTOCOL_HINT = "docs/build-hooks.md describes the replies"
_LAYOUT = "layout.json"
_CHUNK_BYTES = 2**20
_AMDGPU = (224).to_bytes(2, "little")  # as an ELF header names the machine
_MAX_NAME_BYTES = 255
_RECORD_FILES = ("RECORD", "RECORD.jws", "RECORD.p7s")
_VERSION = re.compile(rb"^Version:[^\r\n]*", re.MULTILINE | re.IGNORECASE)


def build_with_backend(job: BuildJob, uv: Uv, limits: Limits) -> Path:
    """Build a wheel with the source's own PEP 517 backend."""
    left_s = None if limits.deadline is None else max(limits.deadline - time.monotonic(), 0)
    argv = uv.build_command(job.python, job.source, job.out)
    done = proc.run(argv, env=job.env, cwd=job.source, log=job.log, timeout_s=left_s)
    if done.timed_out:
        raise TimeLimitReached(
            f"the time limit was reached while {job.name} was building",
            hint="run again; with ccache installed, the files that were finished are kept",
            log=job.log,
        )
    wheels = list(job.out.glob("*.whl"))
    if not (done.ok and wheels):
        killed = "Killed" in done.output or done.status < 0
        raise BuildError(
            f"{job.name} did not build: {first_error(done.output)}",
            hint="if memory ran out, lower --jobs or --memory"
            if killed
            else "the log has the full output; --keep-failed keeps the build directory",
            log=job.log,
        )
    return wheels[0]


def build_with_hook(
    job: BuildJob,
    *,
    limits: Limits,
    objects_dir: Path,
    emit: Sink,
    shared: SharedCache | None = None,
) -> Path:
    """Make the wheel in `job.out`. Objects are kept for later builds, in both caches."""
    try:
        description = describe(job, limits=limits, emit=emit)
        objects = compile_units(
            description, job, limits=limits, objects_dir=objects_dir, emit=emit, shared=shared
        )
        write_json(job.work / _LAYOUT, [_batch(made) for made in objects])
        request = _request(job, limits) | {"objects": [_object(made) for made in objects]}
        if description.first_use:
            archive = Archive.of(description, job).write(job.work)
            request["first_use"] = {"archive": str(archive), "loader": str(SCRIPTS_DIR / LOADER)}
        wheel = _call(job, "assemble", request, Assembly, limits, emit).wheel
    except OSError as error:
        raise BuildError(
            f"cannot build {job.name}: {error}",
            hint=f"check the free space and the permissions of {job.work}",
        ) from error
    if wheel is None or not wheel.is_file():
        raise BuildError(
            f"the build hook of {job.name} made no wheel", hint=PROTOCOL_HINT, log=job.log
        )
    return wheel


def batch_layout(job: BuildJob) -> list[dict[str, object]]:
    """List which units shared a compiler run in a finished build. Equal bytes need equal layout."""
    path = job.work / _LAYOUT
    return list(json.loads(path.read_bytes())) if path.exists() else []


def describe(job: BuildJob, *, limits: Limits, emit: Sink) -> Description:
    """Ask the hook what must be compiled."""
    (job.work / "hook").mkdir(parents=True, exist_ok=True)
    return _call(job, "describe", _request(job, limits), Description, limits, emit)


def _call(
    job: BuildJob,
    step: str,
    request: Mapping[str, object],
    kind: type[AnyReply],
    limits: Limits,
    emit: Sink,
) -> AnyReply:
    assert job.hook is not None
    asked, answered = job.work / f"{step}-request.json", job.work / f"{step}-reply.json"
    write_json(asked, request)
    answered.unlink(missing_ok=True)
    # Write no byte code into the recipe's directory, which is not ours.
    no_bytecode = [] if interpreter.BYTECODE_VARIABLE in job.env else ["-B"]
    finished = proc.run(
        [job.python, *no_bytecode, job.hook, step, asked, answered],
        env=job.env,
        cwd=job.source,
        log=job.log,
        timeout_s=None if limits.deadline is None else max(0, limits.deadline - time.monotonic()),
    )
    if finished.timed_out:
        raise TimeLimitReached(
            f"the time limit stopped {job.name} in its {step} step",
            hint="run the same command again to resume; finished objects are kept",
        )
    try:
        reply = kind.model_validate_json(answered.read_bytes())
    except (FileNotFoundError, pydantic.ValidationError) as error:
        raise (_bad_reply(job, step, error) if finished.ok else _crash(job, finished)) from error
    for text in reply.notes:
        emit(Note(text))
    for text in reply.cautions:
        emit(WarningEvent(text))
    if reply.error:
        raise BuildError(reply.error.message, hint=reply.error.hint, log=job.log)
    if not finished.ok:
        raise _crash(job, finished)
    return reply


def _crash(job: BuildJob, finished: proc.Finished) -> BuildError:
    return BuildError(
        f"{job.name} did not build: {first_error(finished.output)}",
        hint=f"its hook ended with status {finished.status}; the log has all the output",
        log=job.log,
    )


def _bad_reply(job: BuildJob, step: str, error: Exception) -> BuildError:
    fault = "it wrote none"
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc'])) or 'top level'}: {first['msg']}"
    return BuildError(
        f"the reply of {job.hook} to {step} cannot be used: {fault}",
        hint=PROTOCOL_HINT,
        log=job.log,
    )


def _request(job: BuildJob, limits: Limits) -> dict[str, object]:
    budget = measure_resources(limits)
    return {
        "schema": 1,
        "name": job.name,
        "version": job.version,
        "label": job.label,
        "source": str(job.source),
        "work": str(job.work / "hook"),
        "out": str(job.out),
        "archs": job.archs,
        "options": dict(job.options),
        "toolchain": job.toolchain and _toolchain(job.toolchain),
        "jobs": budget.cores,
        "memory_bytes": budget.memory_bytes,
    }


def _toolchain(toolchain: Toolchain) -> dict[str, object]:
    return {
        "provider": toolchain.provider,
        "clang": toolchain.clang,
        "lld": toolchain.lld,
        "hipcc": toolchain.hipcc and str(toolchain.hipcc),
        "prefix": toolchain.prefix and str(toolchain.prefix),
        "hip_version": toolchain.hip_version,
        "clang_version": toolchain.clang_version,
        "from_amd": toolchain.from_amd,
    }


def _object(made: Object) -> dict[str, object]:
    sources = [str(source.path) for source in made.batch.sources]
    return {"path": str(made.path), "group": made.batch.command.name, "sources": sources}


def _batch(made: Object) -> dict[str, object]:
    names = [source.path.name for source in made.batch.sources]
    return {"group": made.batch.command.name, "units": names, "sha256": file_digest(made.path)}


def build_application(
    job: BuildJob, app: App, distribution: str | None = None, deadline: float | None = None
) -> Path:
    """Pack an application's source and a launcher into a wheel, so that it installs like the rest.

    Its command has the recipe's name, and its package that name after `gfxsmith_app_`.
    """
    for step in app.build:
        _run(job, step, deadline)
    package = f"gfxsmith_app_{_underscored(job.name)}"
    name = distribution or job.name
    stem = f"{_underscored(name)}-{job.version}"
    # What a build step makes may be machine code.
    tag = f"py3-none-linux_{platform.machine()}" if app.build else "py3-none-any"
    settings = {"format": 1, "name": job.name} | app.model_dump(exclude={"build", "leave_out"})
    left_out = {job.source / path for path in app.leave_out}
    members: dict[str, Path | str] = {
        f"{package}/__init__.py": "",
        f"{package}/app.json": json.dumps(settings, indent=2),
        **{f"{package}/{script}": SCRIPTS_DIR / script for script in SCRIPTS},
        **{
            f"{package}/source/{path.relative_to(job.source)}": path
            for path in _files(job, job.source, left_out, ())
        },
        f"{stem}.dist-info/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {job.version}\n"
        ),
        f"{stem}.dist-info/WHEEL": (
            f"Wheel-Version: 1.0\nGenerator: gfxsmith\nRoot-Is-Purelib: true\nTag: {tag}\n"
        ),
        f"{stem}.dist-info/entry_points.txt": (
            f"[console_scripts]\n{job.name} = {package}.launcher:main\n"
        ),
    }
    wheel = job.out / f"{stem}-{tag}.whl"
    with writing_wheel(wheel, f"{stem}.dist-info") as packed:
        for member, content in members.items():
            if isinstance(content, Path):
                executable = bool(content.stat().st_mode & 0o100)
                packed.add(member, content.read_bytes(), executable=executable)
            else:
                packed.add(member, content.encode())
    return wheel


def _underscored(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name)


def _run(job: BuildJob, step: BuildStep, deadline: float | None) -> None:
    directory = job.source / step.folder
    if not directory.is_dir():
        raise BuildError(
            f"{job.name}'s source has no directory {step.folder}", hint="fix app.build"
        )
    left_s = None if deadline is None else max(deadline - time.monotonic(), 0)
    done = proc.run(step.command, env=job.env, cwd=directory, log=job.log, timeout_s=left_s)
    if done.timed_out:
        message = f"the time limit was reached while {job.name} was building"
        raise TimeLimitReached(message, hint="run again with a longer time limit", log=job.log)
    if not done.ok:
        raise BuildError(
            f"{job.name} did not build, at `{' '.join(step.command)}`: {first_error(done.output)}",
            hint="the log has the full output; --keep-failed keeps the build directory",
            log=job.log,
        )


def _files(
    job: BuildJob, directory: Path, left_out: Collection[Path], above: tuple[Path, ...]
) -> Iterator[Path]:
    """Walk the source. A wheel holds no links, so each is followed; broken or cyclic ones drop."""
    above = (*above, directory.resolve())
    for path in sorted(directory.iterdir()):
        if path in left_out or path.name == "__pycache__" or not path.exists():
            continue
        if not path.resolve().is_relative_to(above[0]):
            raise BuildError(
                f"{path.relative_to(job.source)} is a link out of {job.name}'s source",
                hint="add it to app.leave-out",
            )
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in above:
            yield from _files(job, path, left_out, above)


# Writes, inspects and relabels wheel files.
#
# The same files give the same bytes: members have no date, and one of two modes.


class WheelFile:
    """A wheel that is being written. `rows` are those of its RECORD."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.rows: list[tuple[str, str, int | str]] = []

    def add(self, name: str, data: bytes, *, executable: bool = False) -> None:
        self.copy(name, io.BytesIO(data), len(data), executable=executable)

    def copy(self, name: str, source: IO[bytes], size_bytes: int, *, executable: bool) -> None:
        member = zipfile.ZipInfo(name)
        member.external_attr = (0o100755 if executable else 0o100644) << 16
        member.compress_type = zipfile.ZIP_DEFLATED
        member.file_size = size_bytes  # from which zipfile knows whether it needs ZIP64
        digest = hashlib.sha256()
        with self._archive.open(member, "w") as packed:
            while chunk := source.read(_CHUNK_BYTES):
                digest.update(chunk)
                packed.write(chunk)
        text = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
        self.rows.append((name, f"sha256={text}", size_bytes))


def has_host_code(wheel: Path) -> bool:
    """Tell whether a wheel holds machine code for the CPU, whatever its tag says."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            suffixes = PurePosixPath(member.filename).suffixes
            if not suffixes or {".so", ".o", ".a", ".node"} & {*suffixes}:
                with archive.open(member) as stream:
                    head = stream.read(20)
                if head[:7] == b"!<arch>" or (head[:4] == b"\x7fELF" and head[18:] != _AMDGPU):
                    return True
    return False


@contextmanager
def writing_wheel(path: Path, dist_info: str) -> Iterator[WheelFile]:
    """Open a wheel for writing, and end it with a RECORD of all that was added."""
    with zipfile.ZipFile(path, "w") as archive:
        wheel = WheelFile(archive)
        yield wheel
        name, record = f"{dist_info}/RECORD", io.StringIO()
        csv.writer(record, lineterminator="\n").writerows([*wheel.rows, (name, "", "")])
        wheel.add(name, record.getvalue().encode())


def labelled(wheel: Path, label: str, directory: Path) -> Path:
    """Return the wheel if its version has the label, or else a labelled copy in `directory`.

    Some upstream builds have no way to take a label.

    Only the metadata changes, so a `__version__` in the code stays upstream's.
    """
    try:
        version = parse_wheel_filename(wheel.name)[1]
        if f".{Version(f'0+{label}').local}." in f".{version.local or ''}.":
            return wheel
        name, _, rest = wheel.name.split("-", 2)
        new = Version(f"{version}{'.' if version.local else '+'}{label}")
        if len(f"{name}-{new}-{rest}".encode()) > _MAX_NAME_BYTES:
            new = Version(f"{version.public}+{label}")
        copy = directory / f"{name}-{new}-{rest}"
        with zipfile.ZipFile(wheel) as source, publishing(copy) as pending:
            _repack(source, pending, f"{name}-{new}", new)
    except (ValueError, zipfile.BadZipFile) as error:
        message = f"the build made {wheel.name}, which is not a valid wheel: {error}"
        raise BuildError(message, hint="--keep-failed keeps the build directory") from error
    return copy


def _repack(source: zipfile.ZipFile, path: Path, stem: str, version: Version) -> None:
    members = {member.filename: member for member in source.infolist() if not member.is_dir()}
    found = [m[1] for name in members if (m := re.fullmatch(r"([^/]+)\.dist-info/METADATA", name))]
    if len(found) != 1:
        raise ValueError(f"it has {len(found)} dist-info directories with METADATA")
    old_info, info = f"{found[0]}.dist-info", f"{stem}.dist-info"
    moved = {old_info.lower(): info, f"{found[0]}.data".lower(): f"{stem}.data"}
    with writing_wheel(path, info) as wheel:
        for name in sorted(members, key=lambda name: (name.startswith(f"{old_info}/"), name)):
            top, slash, rest = name.partition("/")
            member, new_name = members[name], moved.get(top.lower(), top) + slash + rest
            if top == old_info and rest == "METADATA":
                line = f"Version: {version}".encode()
                wheel.add(new_name, _VERSION.sub(line, source.read(member), count=1))
            elif not (top == old_info and rest in _RECORD_FILES):
                executable = bool(member.external_attr >> 16 & 0o100)
                with source.open(member) as stream:
                    wheel.copy(new_name, stream, member.file_size, executable=executable)
