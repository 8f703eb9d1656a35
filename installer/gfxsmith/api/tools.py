"""The parts that fetch and compile, wired from the settings."""

from pathlib import Path

from gfxsmith.cache.downloads import Downloads
from gfxsmith.config.settings import Settings
from gfxsmith.errors import ResolveError
from gfxsmith.events import Note, Sink
from gfxsmith.fetch.git import Git
from gfxsmith.fetch.packages import tie_to_stack
from gfxsmith.fetch.sources import Sources
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.plan import Action, Plan
from gfxsmith.model.stack import for_archs
from gfxsmith.model.toolchain import Toolchain
from gfxsmith.net import Net
from gfxsmith.toolchain import embedded, pip, system
from gfxsmith.uv.commands import Uv
from gfxsmith.uv.order import Order


class Tools:
    def __init__(self, settings: Settings, emit: Sink) -> None:
        self._settings = settings
        self._emit = emit
        cache, environ = settings.cache_dir, settings.environ
        net = self.net = Net(mirrors=settings.mirrors, offline=settings.offline, emit=emit)
        self._downloads = Downloads(cache / "downloads", net)
        self.uv = Uv(environ, cache=cache / "uv", net=net, emit=emit)
        self.sources = Sources(self._downloads, Git(cache / "git", net, environ), environ)

    def toolchain(self, plan: Plan, python: Interpreter) -> Toolchain | None:
        compiler, environ = plan.compiler, self._settings.environ
        if compiler is None:
            return None
        if compiler.provider == "pip":
            return self._from_index(plan, python)
        if compiler.tree is None:
            return self._embedded()
        if compiler.tree.prefix.name == pip.DEVEL:
            return pip.open_sdk(compiler.tree, environ)
        found = system.open_tree(compiler.tree, environ)
        needs_hip = any(
            step.action is Action.BUILD and step.variant.build.compiler == "hip"
            for step in plan.steps
        )
        if needs_hip or self._settings.rocm != "auto":
            return found
        if unknown := system.unknown_archs(found, plan.build_for):
            self._emit(Note(f"{found.hipcc} does not know {unknown[0]}; using the embedded clang."))
            return self._embedded()
        return found

    def _embedded(self) -> Toolchain:
        folder = self._settings.cache_dir / "toolchains"
        return embedded.provide(folder, self._downloads, self._emit)

    def _from_index(self, plan: Plan, python: Interpreter) -> Toolchain:
        assert plan.stack is not None and plan.stack.toolchain is not None
        requirement = str(for_archs(plan.stack.toolchain, plan.build_for))

        def make_venv(folder: Path) -> None:
            executable = self.uv.venv(folder, python.base_executable)
            order = Order([requirement])
            tied, _ = tie_to_stack(self.uv, executable, order, plan.stack, plan.build_for)
            self.uv.install(executable, tied)

        folder = self._settings.cache_dir / "toolchains"
        toolchain = pip.provide(folder, requirement, make_venv, self._settings.environ, self._emit)
        _refuse_another_hip(toolchain, python)
        return toolchain


def refuse_without_compiler(plan: Plan) -> None:
    if plan.compiler and plan.compiler.provider == "none":
        raise ResolveError(plan.compiler.why, hint=plan.compiler.hint)


def _refuse_another_hip(toolchain: Toolchain, python: Interpreter) -> None:
    wanted = python.torch.hip if python.torch else None
    if wanted and wanted.split(".")[:2] != (toolchain.hip_version or "").split(".")[:2]:
        raise ResolveError(
            f"the stack's compiler is of HIP {toolchain.hip_version}, and its torch of {wanted}",
            hint="mend the stack, or name a matching ROCm with --rocm PATH",
        )
