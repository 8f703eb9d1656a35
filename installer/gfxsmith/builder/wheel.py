"""Gets the wheel for one step of a plan: from the cache, or by building and caching it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import BuildError, FetchError, GfxsmithError
from gfxsmith.base.events import Note, Sink, Started
from gfxsmith.base.files import file_digest, json_digest
from gfxsmith.base.urls import redact_file
from gfxsmith.builder import backends, from_cuda, workspace
from gfxsmith.builder.backends import has_host_code, labelled
from gfxsmith.builder.source import Sources
from gfxsmith.builder.workspace import BuildOptions
from gfxsmith.cache.manifest import WheelManifest
from gfxsmith.cache.wheels import WheelCache
from gfxsmith.catalog.recipe import fill
from gfxsmith.engine.units import BuildJob
from gfxsmith.packages import interpreter
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pins import Pins
from gfxsmith.packages.pylock import Pin
from gfxsmith.packages.uv import InstallSpec
from gfxsmith.planner import key as keys
from gfxsmith.planner.plan import Plan, Step
from gfxsmith.toolchain.toolchain import (
    Toolchain,
    host_identity,
    named_compilers,
    native_identity,
    try_compilers,
)

_WORTH_AN_ESTIMATE_S = 60
# They drive a build and pack its files. A new one is no reason for hours of compiling.
_PACKAGERS = {"setuptools", "wheel", "pip", "packaging", "ninja"}
# What reaches a build that downloads.
_NETWORK = re.compile(
    r"(?i)(https?|all|no)_proxy|npm_config_\w+|netrc|ssl_cert_(file|dir)|node_extra_ca_certs"
    r"|(requests|curl)_ca_bundle|git_ssl_\w+|git_config_\w+|pip_(index_url|cert)"
)


@dataclass(frozen=True, slots=True)
class Wheel:
    path: Path
    key: str
    was_cached: bool


@dataclass(frozen=True, slots=True)
class WheelKey:
    """A wheel's cache key: its `inputs`, and more where that turns out to matter.

    `native` counts for a wheel with code for the CPU. `tools`, today's versions of the build
    requirements, counts once a wheel has been built with others.
    """

    inputs: dict[str, object]
    native: Callable[[], dict[str, object]] | None
    tools: Callable[[], dict[str, str]]

    def candidates(self, is_native: bool) -> Iterator[dict[str, object]]:
        """Yield the sets of inputs that the wheel may be cached under, the plainest first."""
        inputs = self.inputs | (self.native() if self.native and is_native else {})
        yield inputs
        if self.tools():
            yield inputs | {"build-requires": self.tools()}


@dataclass(frozen=True, slots=True)
class WheelBuilder:
    """Builds and caches wheels for the interpreter `target`.

    Under a lock, `locked_requires` has each component's pinned build requirements, and `built_with`
    what its key holds of them.
    """

    options: BuildOptions
    plan: Plan
    target: Interpreter
    pins: Pins
    cache: WheelCache
    sources: Sources
    emit: Sink
    locked_requires: Mapping[str, Sequence[Pin]]
    built_with: Mapping[str, Mapping[str, str]]

    def cached(self, step: Step, key: WheelKey) -> Wheel | None:
        """Find the step's wheel in the local or the shared cache."""
        wheel = self._from_cache(key)
        return wheel and _check_pin(step, wheel)

    def build(self, step: Step, toolchain: Toolchain | None, key: WheelKey) -> Wheel:
        """Build the step's wheel and cache it, or wait for whoever is building it."""
        return _check_pin(step, self._built(step, toolchain, key))

    def requirements(self, step: Step) -> InstallSpec:
        """Say what a build needs. It sees the environment's torch, and never gets another."""
        if step.name in self.locked_requires:
            located = self.pins.located(self.locked_requires[step.name], self.target)
            return InstallSpec((), pinned=located)
        return InstallSpec(step.variant.build.requires, excluded=frozenset({"torch"}))

    def key_for(
        self, step: Step, toolchain: Toolchain | None, needed: Mapping[str, str]
    ) -> WheelKey:
        """Make a step's cache key. `needed` has the keys of the built recipes that it needs."""
        environ, python = self.options.environ, self.target
        inputs = keys.made_from(step) | keys.made_for(step, self.plan.build_for, python)
        inputs |= {"needs": dict(needed), "toolchain": toolchain and toolchain.identity}
        inputs |= keys.further_inputs(step, environ) | keys.whole_source(step)
        if inputs.pop("compilers", None):
            inputs["compilers"] = named_compilers(environ)
        if is_hip := step.variant.build.compiler == "hip":
            inputs |= {
                "host": host_identity(environ),
                "variables": keys.build_flag_variables(environ),
            }
        if pinned := self.built_with.get(step.name):
            inputs["build-requires"] = dict(pinned)

        @cache
        def native() -> dict[str, object]:
            torch = python.torch and asdict(python.torch)
            return {"host": native_identity(environ), "python": python.abi, "torch": torch}

        @cache
        def tools() -> dict[str, str]:
            names = {canonicalize_name(Requirement(r).name) for r in step.variant.build.requires}
            if self.built_with or self.options.offline or names <= _PACKAGERS:
                return {}
            with suppress(FetchError):  # a cached wheel must serve while the index is down
                found = self.pins.uv.versions(python.executable, self.requirements(step))
                return {name: version for name, version in found.items() if name not in _PACKAGERS}
            return {}

        return WheelKey(inputs, None if is_hip else native, tools)

    def _from_cache(self, key: WheelKey) -> Wheel | None:
        for is_native in (False, True) if key.native else (False,):
            for inputs in key.candidates(is_native):
                path = self.cache.get(digest := json_digest(inputs))
                if path and (is_native or not key.native or not has_host_code(path)):
                    manifest = WheelManifest.of_entry(path.parent)
                    was = manifest.built_with if manifest else {}
                    if not was or key.tools() in ({}, was):
                        return Wheel(path, digest, was_cached=True)
        return None

    def _built(self, step: Step, toolchain: Toolchain | None, key: WheelKey) -> Wheel:
        options, usual = self.options, json_digest(key.inputs)
        name = f"{step.name}-{usual[:12]}"
        with self.cache.building(
            usual, step.name, options.limits.deadline, lambda: bool(self._from_cache(key))
        ):
            if wheel := self._from_cache(key):
                return wheel
            if why := self.cache.explain_miss(key.inputs):
                self.emit(Note(f"No cached wheel of {step.name} fits: {why}."))
            self._announce(step)
            parent, keep = options.cache_dir / "builds", options.keep_failed
            with workspace.build_directory(
                parent, name, keep_failed=keep, emit=self.emit
            ) as directory:
                workspace.check_room_to_build(step, directory, options, self.emit)
                log = options.cache_dir / "logs" / f"{name}.log"
                log.unlink(missing_ok=True)
                try:
                    job = self._job(step, toolchain, key, directory, log)
                    made = labelled(self._build(step, job), job.label, job.out)
                finally:
                    redact_file(log)
                interpreter.forget_bytecode(directory, options.cache_dir)
                first, *others = key.candidates(bool(key.native) and has_host_code(made))
                inputs = others[0] if others and self.cache.get(json_digest(first)) else first
                digest = json_digest(inputs)
                path = self.cache.put(digest, made, inputs, backends.batch_layout(job), key.tools())
                return Wheel(path, digest, was_cached=False)

    def _announce(self, step: Step) -> None:
        build = step.variant.build
        archs = f" for {', '.join(self.plan.build_for)}" if build.compiler != "none" else ""
        self.emit(Started("building", f"{step.title} {step.version}{archs}"))
        if step.estimate and step.estimate.cpu_s >= _WORTH_AN_ESTIMATE_S:
            self.emit(Note(f"It takes {workspace.describe_estimate(step, self.options)}."))

    def _job(
        self, step: Step, toolchain: Toolchain | None, key: WheelKey, directory: Path, log: Path
    ) -> BuildJob:
        build, archs = step.variant.build, self.plan.build_for
        jobs = workspace.jobs_for(step, self.options.limits)
        label = keys.label(step, self.plan, self.target)
        env = workspace.build_variables(self.options.environ, toolchain, directory / "venv", jobs)
        if build.network:
            env |= {k: v for k, v in self.options.environ.items() if _NETWORK.fullmatch(k)}
        with ThreadPoolExecutor(1) as executor:  # both halves take seconds, on a core each
            ready = executor.submit(
                self._prepare_python, step, toolchain, key, dict(env), directory, log
            )
            try:
                self.sources.prepare(step, directory / "source")
            except GfxsmithError:
                ready.result()  # a broken compiler is the first thing to fix
                raise
        if toolchain and build.compiler == "hip":
            if build.hook:
                env = interpreter.with_bytecode_cache(env, self.target, self.options.cache_dir)
            else:
                env |= workspace.ccache_variables(
                    env, toolchain, directory, self.options.cache_dir / "ccache"
                )
        own = fill(
            build.env,
            archs=archs,
            options=step.options,
            label=label,
            jobs=jobs,
            rocm=str(toolchain.prefix or "") if toolchain else "",
            clang=toolchain.clang[0] if toolchain else "",
        )
        env = workspace.with_recipe_variables(env, own)
        for name in ("work", "out"):
            (directory / name).mkdir()
        return BuildJob(
            name=step.name,
            version=f"{step.version}+{label}",
            label=label,
            hook=step.recipe.folder / build.hook if build.hook else None,
            source=directory / "source" / _subdirectory(step),
            work=directory / "work",
            out=directory / "out",
            python=ready.result(),
            env=env,
            archs=archs,
            options=step.options,
            toolchain=toolchain,
            torch_identity=keys.torch_identity(self.target),
            host_identity=str(key.inputs.get("host", "")),
            log=log,
        )

    def _prepare_python(
        self,
        step: Step,
        toolchain: Toolchain | None,
        key: WheelKey,
        env: dict[str, str],
        directory: Path,
        log: Path,
    ) -> Path:
        """Try the compilers, and make the Python that runs the build."""
        build, archs, include = step.variant.build, self.plan.build_for, self.target.include
        if toolchain and build.compiler == "hip":
            trial = directory / "trial"
            try_compilers(toolchain, archs, python_include=include, env=env, folder=trial, log=log)
        if build.hook and not build.requires:
            return self.target.executable
        exact = [f"{name}=={version}" for name, version in key.tools().items()]
        venv, requires = directory / "venv", replace(self.requirements(step), constraints=exact)
        return workspace.build_python(
            self.pins.uv, venv, requires, self.target, always_link=not build.hook
        )

    def _build(self, step: Step, job: BuildJob) -> Path:
        limits = self.options.limits
        if step.variant.app:
            return backends.build_application(
                job, step.variant.app, step.variant.distribution, limits.deadline
            )
        if step.variant.build.from_cuda:
            return from_cuda.build(step, job, self.pins.uv, self.options, self.emit)
        if not job.hook:
            return backends.build_with_backend(job, self.pins.uv, limits)
        objects = self.options.cache_dir / "objects"
        return backends.build_with_hook(
            job, limits=limits, objects_dir=objects, emit=self.emit, shared=self.cache.shared
        )


def _check_pin(step: Step, wheel: Wheel) -> Wheel:
    if step.wheel and file_digest(wheel.path) != step.wheel.sha256:
        raise BuildError(
            f"no cache has {step.wheel.name} with the lock's sha256, and a new build differs",
            hint="name the cache that has it with --cache, or run gfxsmith lock --build again",
        )
    return wheel


def _subdirectory(step: Step) -> str:
    return (step.variant.source and step.variant.source.subdirectory) or ""
