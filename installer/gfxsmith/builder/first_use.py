"""Makes the library of one kernel from a wheel's archive, through both caches."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.base import proc
from gfxsmith.base.errors import BuildError, UsageError
from gfxsmith.base.events import Note, Sink, Started
from gfxsmith.base.filelocks import locked
from gfxsmith.base.files import json_digest, publishing, remove_atomically
from gfxsmith.builder import workspace
from gfxsmith.cache.local import touch
from gfxsmith.cache.wheels import WheelCache
from gfxsmith.diagnose.errors import first_error
from gfxsmith.engine.archive import Archive, write_text
from gfxsmith.engine.local import Compilation, CompileResult, CompilerTools, CompileStatus
from gfxsmith.engine.objects import ObjectCache, ObjectStore
from gfxsmith.engine.run import STEP_S
from gfxsmith.engine.scheduler import BuildLog
from gfxsmith.engine.units import Batch, BuildJob, CompileRequest, Description, Unit, key_units
from gfxsmith.planner.key import build_flag_variables
from gfxsmith.toolchain.toolchain import Toolchain, host_compiler, host_identity

_MOUNT = "gfxsmith-precompiled"
# The optimizer then has half of the time that is left. This saves a sixth of that, for more memory.
_KEEP_ANALYSES = ("-mllvm", "-eagerly-invalidate-analyses=0")
_EMIT = ("-S", "-Xclang", "-emit-pch", "-Xclang", "-fpch-instantiate-templates")


@dataclass(frozen=True, slots=True)
class KernelBuilder:
    """Compiles the units of one archive, whose file has the stem `stem`."""

    archive: Archive
    stem: str
    toolchain: Toolchain
    environ: Mapping[str, str]
    cache_dir: Path
    wheels: WheelCache
    emit: Sink

    def build(self, kernel: str, library: Path) -> None:
        """Link the kernel into `library`. Of all who share a cache, only one compiles."""
        if not (unit := self.archive.units.get(kernel)):
            raise UsageError(f"{self.archive.name} has no kernel {kernel}", hint="check the name")
        self.archive.unpack(self._unpacked)
        touch(self._unpacked)
        parent = self.cache_dir / "builds"
        with workspace.scratch_directory(parent, self.archive.name) as work:
            job, group = self._job(work, kernel), self.archive.groups[unit.group]
            write_text(work / unit.file, unit.text)
            trees = {name: self._unpacked / name for name in group.trees}
            groups = {unit.group: group.model_copy(update={"trees": trees})}
            units = (Unit(source=work / unit.file, group=unit.group),)
            (batch,) = key_units(Description(schema=1, groups=groups, units=units), job)
            if not (made := self._cached(batch, job)):
                with self.wheels.building(
                    batch.key, kernel, None, lambda: bool(self._cached(batch, job))
                ):
                    made = self._cached(batch, job) or self._compile(batch, unit.header, job)
            with publishing(library) as pending:
                argv: proc.Argv = [*host_compiler("CXX", job.env), "-shared", made, "-o", pending]
                if not (linked := proc.run(argv, env=job.env)).ok:
                    message = f"{kernel} did not link: {first_error(linked.output)}"
                    raise BuildError(message, hint=f"check the free space in {library.parent}")

    @property
    def _unpacked(self) -> Path:
        """A precompiled header serves only while the files that it was made from stay in place."""
        return self.cache_dir / "first-use" / self.stem

    def _job(self, work: Path, kernel: str) -> BuildJob:
        """The variables that steer the compiler are those of the wheel's build."""
        steering = build_flag_variables(self.environ)
        environ = {name: value for name, value in self.environ.items() if name not in steering}
        env = workspace.build_variables(environ, self.toolchain, work, 1)
        return BuildJob(
            name=self.archive.name,
            version="",
            label="",
            hook=None,
            source=self._unpacked,
            work=work,
            out=work,
            python=Path(),
            env={**env, **self.archive.variables},
            archs=self.archive.archs,
            options={},
            toolchain=self.toolchain,
            torch_identity="",
            host_identity=host_identity(environ),
            log=self.cache_dir / "logs" / f"{self.archive.name}-{json_digest(kernel)[:12]}.log",
        )

    @contextmanager
    def _store(self, job: BuildJob) -> Iterator[ObjectStore]:
        local, log = ObjectCache(self.cache_dir / "objects"), BuildLog(job.log, self.emit)
        with ObjectStore(local, self.wheels.shared, job.work / "objects", log) as store:
            yield store
            store.announce()

    def _cached(self, batch: Batch, job: BuildJob) -> Path | None:
        with self._store(job) as store:
            return next((made.path for made in store.take(batch)), None)

    def _compile(self, batch: Batch, header: str | None, job: BuildJob) -> Path:
        kernel, archs = batch.sources[0].path.stem, ", ".join(job.archs)
        self.emit(Started("compiling", f"{job.name}'s kernel {kernel} for {archs}, at first use"))
        started, request, trees = time.monotonic(), batch.order(), batch.command.group.trees
        tools, result = CompilerTools(self.toolchain, job.env, job.work / "compiling"), None
        if header and (directory := self._precompiled(header, batch, tools)):
            # From a directory, each of the compiler's passes takes the file that was made for it.
            flags = (*request.flags, "-Xclang", "-include-pch", "-Xclang", _MOUNT, *_KEEP_ANALYSES)
            result = _finished(replace(request, flags=flags), {**trees, _MOUNT: directory}, tools)
            if result.end is CompileStatus.FAILED:  # as after a change to the system's headers
                BuildLog(job.log, self.emit).ended(batch, "this machine", result)
                remove_atomically(directory)
                result = None
        result = result or _finished(request, trees, tools)
        BuildLog(job.log, self.emit).ended(batch, "this machine", result)
        if result.end is not CompileStatus.COMPILED:
            is_full = result.end is CompileStatus.OUT_OF_MEMORY
            cause = "memory ran out" if is_full else first_error(result.output)
            hint = "the log has the full output"
            raise BuildError(f"{kernel} did not compile: {cause}", hint=hint, log=job.log)
        self.emit(Note(f"Compiled in {time.monotonic() - started:.0f} s, and kept in the cache."))
        with self._store(job) as store:
            return store.keep(batch, result).path

    def _precompiled(self, header: str, batch: Batch, tools: CompilerTools) -> Path | None:
        """Precompile a header for the host and for each arch, unless that has been done."""
        request, archs = batch.order(), self.archive.archs
        directory = self._unpacked / f"{json_digest([batch.command.key, header])[:16]}.pch"
        with locked(directory.with_suffix(".lock"), "the precompiled header", self.emit):
            if directory.is_dir():
                return directory
            with publishing(directory) as pending:
                pending.mkdir()
                for name in ("host", *archs):
                    others = {f"--offload-arch={a}" for a in archs if name not in ("host", a)}
                    argv = [
                        *tools.command(request),
                        *(flag for flag in request.flags if flag not in others),
                        "--offload-host-only" if name == "host" else "--offload-device-only",
                        *(*_EMIT, header, "-o", f"{pending.name}/{name}.pch"),
                    ]
                    if not proc.run(argv, env=tools.environment(request), cwd=self._unpacked).ok:
                        break
                else:
                    return directory
            remove_atomically(directory)
        return None


def _finished(
    request: CompileRequest, trees: Mapping[str, Path], tools: CompilerTools
) -> CompileResult:
    with closing(Compilation(request, trees, tools)) as compilation:
        while not (result := compilation.poll()):
            time.sleep(STEP_S)
        return result
