"""Provides the compiler that a plan has chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.events import Note, Sink
from gfxsmith.base.text import release_of
from gfxsmith.cache.downloads import Downloads
from gfxsmith.catalog.stack import Stack, Tarball, for_archs
from gfxsmith.config.settings import Settings
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.planner.plan import Plan
from gfxsmith.sources.archives import unpack
from gfxsmith.toolchain import installed, packaged
from gfxsmith.toolchain.tarball import Tarballs
from gfxsmith.toolchain.toolchain import Compiler, Toolchain

# One with every arch unpacks to more than any source does.
MAX_TARBALL_BYTES = 128 * 2**30


@dataclass(frozen=True, slots=True)
class Toolchains:
    """`make_venv` makes a venv in a folder, with a requirement from the stack's index in it.

    `pinned_sha256` is the hash that a lock has for the tarball.
    """

    settings: Settings
    downloads: Downloads
    make_venv: Callable[[Path, str, Stack, Sequence[str], Interpreter], None]
    emit: Sink
    pinned_sha256: str | None = None

    def provide(self, plan: Plan, python: Interpreter) -> Toolchain | None:
        if plan.compiler is None:
            return None
        toolchain = self._open(plan.compiler, plan, python)
        if plan.compiler.whole or plan.compiler.provider == "pip":
            _refuse_another_hip(toolchain, plan, python)
        return toolchain

    def archive(self, plan: Plan) -> tuple[Path, str] | None:
        """The file that the compiler is unpacked from, if it is one, and its sha256."""
        compiler = plan.compiler
        if compiler and compiler.tarball:
            return self._tarballs.fetch(self._pinned(compiler.tarball), self.downloads, self.emit)
        is_embedded = compiler is not None and compiler.provider == "embedded"
        return packaged.embedded_archive(self.downloads) if is_embedded else None

    def _open(self, compiler: Compiler, plan: Plan, python: Interpreter) -> Toolchain:
        environ = self.settings.environ
        if compiler.provider == "pip":
            assert plan.stack is not None
            return self.from_index(plan.stack, plan.build_for, python)
        if compiler.tarball:
            unpacking = partial(unpack, limit_bytes=MAX_TARBALL_BYTES, skips_outer_links=True)
            tarball = self._pinned(compiler.tarball)
            tree = self._tarballs.provide(tarball, self.downloads, unpacking, self.emit)
            return packaged.open_sdk(tree, environ, "tarball")
        if compiler.tree is None:
            return self._embedded()
        if compiler.tree.prefix.name == packaged.DEVEL:
            return packaged.open_sdk(compiler.tree, environ)
        if compiler.tree.prefix.parent == self._folder:  # an earlier install's
            return packaged.open_sdk(compiler.tree, environ, "tarball")
        found = installed.open_tree(compiler.tree, environ)
        if compiler.whole or self.settings.rocm != "auto":
            return found
        if unknown := installed.unknown_archs(found, plan.build_for):
            self.emit(Note(f"{found.hipcc} does not know {unknown[0]}; using the embedded clang."))
            return self._embedded()
        return found

    @property
    def _folder(self) -> Path:
        return self.settings.cache_dir / "toolchains"

    @property
    def _tarballs(self) -> Tarballs:
        return Tarballs(self._folder, self.settings.limits.deadline)

    def _pinned(self, tarball: Tarball) -> Tarball:
        return replace(tarball, sha256=self.pinned_sha256 or tarball.sha256)

    def _embedded(self) -> Toolchain:
        return packaged.provide_embedded(self._folder, self.downloads, self.emit)

    def from_index(self, stack: Stack, archs: Sequence[str], python: Interpreter) -> Toolchain:
        """Provide the stack's development packages."""
        assert stack.toolchain is not None
        requirement = str(for_archs(stack.toolchain, archs))
        return packaged.provide_sdk(
            self._folder,
            requirement,
            lambda folder: self.make_venv(folder, requirement, stack, archs, python),
            self.settings.environ,
            self.emit,
            self.settings.limits.deadline,
        )


def refuse_without_compiler(plan: Plan) -> None:
    if plan.compiler and plan.compiler.provider == "none":
        raise ResolveError(plan.compiler.why, hint=plan.compiler.hint)


def _refuse_another_hip(toolchain: Toolchain, plan: Plan, python: Interpreter) -> None:
    """The plan went by what the stack and a tarball's name say. This goes by the files."""
    has = f"the compiler at {toolchain.prefix} is of HIP {toolchain.hip_version}"
    release = release_of(toolchain.hip_version or "")
    tarball = plan.compiler.tarball if plan.compiler else None
    again = "run the command again, now that the tarball's release is known"
    was_guessed = tarball is not None and not (tarball.hip or tarball.rocm)
    if python.torch and python.torch.hip and release_of(python.torch.hip) != release:
        hint = "mend the stack, or name a matching ROCm with --rocm PATH"
        message = f"{has}, and torch of {python.torch.hip}"
        raise ResolveError(message, hint=again if was_guessed else hint)
    if was_guessed and plan.stack and plan.stack.local and plan.stack.hip_release != release:
        raise ResolveError(f"{has}, and the plan was for {plan.stack.hip}", hint=again)
