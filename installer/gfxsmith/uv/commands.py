"""Every uv command line."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from uv import find_uv_bin

from gfxsmith import proc
from gfxsmith.errors import FetchError, ResolveError
from gfxsmith.events import Sink, discard
from gfxsmith.model.index import PYPI
from gfxsmith.net import Net
from gfxsmith.uv import messages
from gfxsmith.uv.order import Changes, Order, written

# These would steer uv to another environment, or to other versions, than we name.
_DROPPED = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME", "UV_PYTHON", "UV_SYSTEM_PYTHON"),
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_TORCH_BACKEND", "UV_NO_SOURCES"),
    *("UV_INDEX_STRATEGY", "UV_INDEX_URL", "UV_REQUIRE_HASHES", "UV_VENV_SEED", "UV_NO_CONFIG"),
)
_POLL_S = 0.01


class Uv:
    def __init__(
        self, environ: Mapping[str, str], *, cache: Path, net: Net, emit: Sink = discard
    ) -> None:
        self._net = net
        self._emit = emit
        self._env = {name: value for name, value in environ.items() if name not in _DROPPED}
        self._env.setdefault("UV_CACHE_DIR", str(cache))
        if bundle := environ.get("REQUESTS_CA_BUNDLE"):
            self._env.setdefault("SSL_CERT_FILE", bundle)
        if (index := net.mirrored(PYPI)) != PYPI:
            self._env["UV_DEFAULT_INDEX"] = index  # not in argv: it may hold a password
        if net.offline:
            self._env["UV_OFFLINE"] = "1"

    def venv(self, folder: Path, python: str | Path) -> Path:
        """Make a venv, and return its Python. uv downloads a version that the machine lacks."""
        self._run(["venv", "--no-project", "--python", python, folder], f"get Python {python}")
        return folder / "bin/python"

    @staticmethod
    def let_see(venv: Path, folders: Sequence[Path]) -> None:
        """Let a venv import from other site folders, after its own."""
        (site,) = venv.glob("lib/*/site-packages")
        lines = (f"import site; site.addsitedir({str(folder)!a})\n" for folder in folders)
        (site / "gfxsmith-target.pth").write_text("".join(lines))

    def closure(self, python: Path, order: Order) -> list[str]:
        """The names that the requirements lead to, looking at `order.index` and then at PyPI.

        No sdist runs but that of a requirement itself, which is tied to that index.
        """
        command: list[str | Path] = [
            *("pip", "compile", "pyproject.toml", "--python", python, "--no-header"),
            *("--no-annotate", "--index-strategy=unsafe-first-match", "--only-binary=:all:"),
        ]
        from_sdist: set[str] = set()
        with written(self._mirrored(order), index_has_others=True) as (folder, arguments):
            while True:
                flags = [*arguments, *(f"--no-binary={name}" for name in from_sdist)]
                try:
                    pins = self._run([*command, *flags], "resolve the stack's packages", folder)
                except (ResolveError, FetchError) as error:  # AMD's `rocm` has no wheel
                    named = order.names.intersection(messages.NO_WHEELS.findall(error.message))
                    if named <= from_sdist:
                        raise
                    from_sdist |= named
                else:
                    return [line.partition("==")[0] for line in pins.splitlines() if "==" in line]

    def changes(self, python: Path, order: Order, *, wheels_only: Sequence[str] = ()) -> Changes:
        """What `install` would do. It changes nothing."""
        flags = [f"--only-binary={name}" for name in wheels_only]
        flags += ["--dry-run", "--output-format", "json", "--break-system-packages"]
        changes = json.loads(self._install(python, order, flags))["changes"]
        added, removed = (
            {c["name"]: c.get("version") or "" for c in changes if c["action"] in actions}
            for actions in (("installed", "reinstalled"), ("uninstalled", "reinstalled"))
        )
        return Changes(added, removed)

    def install(self, python: Path, order: Order) -> None:
        self._install(python, order, [])

    def install_exactly(self, python: Path, order: Order, *, prefix: Path | None = None) -> None:
        """Install the requirements and nothing that they need; under `prefix`, if one is given."""
        place = ["--prefix", str(prefix)] if prefix else ["--reinstall"]
        self._install(python, order, ["--no-deps", *place])

    def uninstall(self, python: Path, names: Sequence[str]) -> None:
        self._run(["pip", "uninstall", "--python", python, *names], "remove packages")

    def build_command(self, python: Path, source: Path, out: Path) -> proc.Argv:
        """Builds a wheel with what `python` has. The caller gives the environment."""
        return [
            *(find_uv_bin(), "build", "--wheel", "--no-build-isolation", "--no-config"),
            *("--no-cache", "--offline", "--python", python, "--out-dir", out, source),
        ]

    def _install(self, python: Path, order: Order, flags: Sequence[str]) -> str:
        with written(self._mirrored(order)) as (folder, arguments):
            command: proc.Argv = ["pip", "install", "-r", "pyproject.toml", "--python", python]
            return self._run([*command, *flags, *arguments], "install packages", folder)

    def _mirrored(self, order: Order) -> Order:
        return replace(order, index=order.index and self._net.mirrored(order.index))

    def _run(self, arguments: proc.Argv, purpose: str, folder: Path = Path("/")) -> str:
        """It never runs in the user's folder, where a project could configure it."""
        argv: proc.Argv = [find_uv_bin(), "--color", "never", "--no-progress", *arguments]
        shown = None
        with proc.Child(argv, env=self._env, cwd=folder) as child:
            while True:
                finished = child.poll()
                state = messages.downloads(finished.stderr if finished else child.stderr_so_far())
                if state and state != shown:
                    self._emit(shown := state)
                if finished:
                    break
                time.sleep(_POLL_S)
        if not finished.ok:
            raise messages.failure(purpose, finished.output, offline=self._net.offline)
        return finished.stdout
