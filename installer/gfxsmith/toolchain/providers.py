"""Provides the compiler that a plan has chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.events import Note, Sink
from gfxsmith.base.text import release_of
from gfxsmith.base.urls import without_secrets
from gfxsmith.cache.downloads import Downloads
from gfxsmith.catalog.stack import Stack, Tarball, for_archs
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pylock import Pin
from gfxsmith.packages.resuming import ResumingInstaller, UvInstaller
from gfxsmith.packages.uv import Changes, InstallSpec
from gfxsmith.sources.archives import unpack
from gfxsmith.toolchain import downloaded, installed
from gfxsmith.toolchain.downloaded import Tarballs
from gfxsmith.toolchain.toolchain import Compiler, RocmTree, Toolchain

# A tarball with every arch unpacks to more than any source does.
MAX_TARBALL_BYTES = 128 * 2**30


@dataclass(frozen=True, slots=True)
class Toolchains:
    """Downloads and opens compilers, which it keeps in `directory`.

    `is_automatic` says that the user named none. The last two fields come from a lock.
    """

    directory: Path
    environ: Mapping[str, str]
    deadline: float | None
    is_automatic: bool
    resuming: ResumingInstaller
    emit: Sink
    pinned_packages: Sequence[Pin] = ()
    pinned_sha256: str | None = None

    def provide(
        self, compiler: Compiler, stack: Stack | None, archs: Sequence[str], python: Interpreter
    ) -> Toolchain:
        """Download the compiler if need be, and check that it suits the environment's torch."""
        toolchain = self._open(compiler, stack, archs, python)
        if compiler.whole or compiler.provider == "pip":
            _refuse_another_hip(toolchain, compiler.tarball, stack, python)
        return toolchain

    def archive(self, compiler: Compiler | None) -> tuple[Path, str] | None:
        """Download the archive that a compiler comes in, if any, and return it with its sha256."""
        if compiler and compiler.tarball:
            return self._tarballs.fetch(self._pinned(compiler.tarball), self.downloads, self.emit)
        is_embedded = compiler is not None and compiler.provider == "embedded"
        return downloaded.embedded_archive(self.downloads) if is_embedded else None

    def _open(
        self, compiler: Compiler, stack: Stack | None, archs: Sequence[str], python: Interpreter
    ) -> Toolchain:
        environ = self.environ
        if compiler.provider == "pip":
            assert stack is not None
            return self.from_index(stack, archs, python)
        if compiler.tarball:
            unpacking = partial(unpack, limit_bytes=MAX_TARBALL_BYTES, skips_outer_links=True)
            tarball = self._pinned(compiler.tarball)
            tree = self._tarballs.provide(tarball, self.downloads, unpacking, self.emit)
            return downloaded.open_sdk(tree, environ, "tarball")
        if compiler.tree is None:
            return self._embedded()
        found = open_present(compiler.tree, self.directory, environ)
        if compiler.whole or found.provider != "system" or not self.is_automatic:
            return found
        if unknown := installed.unknown_archs(found, archs):
            self.emit(Note(f"{found.hipcc} does not know {unknown[0]}; using the embedded clang."))
            return self._embedded()
        return found

    @property
    def downloads(self) -> Downloads:
        return self.resuming.pins.downloads

    @property
    def _tarballs(self) -> Tarballs:
        return Tarballs(self.directory, self.deadline)

    def _pinned(self, tarball: Tarball) -> Tarball:
        return replace(tarball, sha256=self.pinned_sha256 or tarball.sha256)

    def _embedded(self) -> Toolchain:
        return downloaded.provide_embedded(self.directory, self.downloads, self.emit)

    def from_index(self, stack: Stack, archs: Sequence[str], python: Interpreter) -> Toolchain:
        """Provide the stack's development packages."""
        assert stack.toolchain is not None
        requirement = str(for_archs(stack.toolchain, archs))
        # Where each family has its own index, the same requirement gives other libraries.
        family = f" from {without_secrets(stack.index or '')}" if stack.family_index else ""
        return downloaded.provide_sdk(
            self.directory,
            requirement + family,
            lambda directory: self._make_venv(directory, requirement, stack, archs, python),
            self.environ,
            self.emit,
            self.deadline,
        )

    def _make_venv(
        self,
        directory: Path,
        requirement: str,
        stack: Stack,
        archs: Sequence[str],
        python: Interpreter,
    ) -> None:
        pins = self.resuming.pins
        executable = pins.uv.venv(directory, python.base_executable)
        if self.pinned_packages:
            spec = InstallSpec((), pinned=pins.located(self.pinned_packages, python))
            changes = Changes({pin["name"]: pin.get("version", "") for pin in spec.pinned}, {})
        else:
            wanted, own = InstallSpec([requirement]), replace(python, executable=executable)
            spec, changes = self.resuming.resolve(wanted, stack.for_toolchain, archs, own)
        self.resuming.install(UvInstaller(pins.uv, executable), spec, changes, python)


def open_present(tree: RocmTree, directory: Path, environ: Mapping[str, str]) -> Toolchain:
    """Open a ROCm that is on this machine. An earlier install may have put it in `directory`."""
    if tree.prefix.name == downloaded.DEVEL:
        return downloaded.open_sdk(tree, environ)
    if tree.prefix.parent == directory:
        return downloaded.open_sdk(tree, environ, "tarball")
    return installed.open_tree(tree, environ)


def _refuse_another_hip(
    toolchain: Toolchain, tarball: Tarball | None, stack: Stack | None, python: Interpreter
) -> None:
    """Check the compiler's real HIP version. The plan trusted the stack, or a tarball's name."""
    has = f"the compiler at {toolchain.prefix} is for HIP {toolchain.hip_version}"
    release = release_of(toolchain.hip_version or "")
    again = "run the command again, now that the tarball's release is known"
    was_guessed = tarball is not None and not (tarball.hip or tarball.rocm)
    if python.torch and python.torch.hip and release_of(python.torch.hip) != release:
        hint = "fix the stack, or name a matching ROCm with --rocm PATH"
        message = f"{has}, but torch was built for HIP {python.torch.hip}"
        raise ResolveError(message, hint=again if was_guessed else hint)
    if was_guessed and stack and stack.local and stack.hip_release != release:
        raise ResolveError(f"{has}, but the plan was for HIP {stack.hip}", hint=again)
