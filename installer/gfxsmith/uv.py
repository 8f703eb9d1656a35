"""Every uv command line."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from gfxsmith import proc
from gfxsmith.errors import FetchError, GfxsmithError, InstallError, ResolveError
from gfxsmith.model.index import PYPI
from gfxsmith.net import NETWORK_HINT, Net

# These would steer uv to another environment, or to other versions, than we name.
_DROPPED = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME", "UV_PYTHON", "UV_SYSTEM_PYTHON"),
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_TORCH_BACKEND", "UV_NO_SOURCES"),
    *("UV_INDEX_STRATEGY", "UV_INDEX_URL", "UV_REQUIRE_HASHES", "UV_VENV_SEED"),
)
_NO_WHEELS = re.compile(r"Wheels are required for `([\w.-]+)")
_NOT_CACHED = re.compile(
    r"there (is|are) no versions? of|not found in the cache|is disabled|was disabled"
)
_NETWORK_FAILURE = re.compile(r"Failed to (fetch|download)|Hash mismatch|could not be queried")


@dataclass(frozen=True, slots=True)
class Order:
    """Requirements for uv. The names in `owned` come from `index` alone, and no others do.

    `excluded` names are taken to be there already.
    """

    requirements: Sequence[str]
    index: str | None = None
    owned: frozenset[str] = frozenset()
    constraints: Sequence[str] = ()
    excluded: frozenset[str] = field(default_factory=frozenset)


@dataclass(frozen=True, slots=True)
class Changes:
    """Versions by distribution name."""

    added: Mapping[str, str]
    removed: Mapping[str, str]


class Uv:
    def __init__(self, environ: Mapping[str, str], *, cache: Path, net: Net) -> None:
        self._net = net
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

    def closure(self, python: Path, order: Order) -> dict[str, str]:
        """All that the requirements lead to, looking at `order.index` first.

        No sdist runs but that of a requirement itself, which is tied to that index.
        """
        direct = {canonicalize_name(Requirement(text).name) for text in order.requirements}
        from_sdist: list[str] = []
        with self._project(order) as (folder, arguments):
            command: proc.Argv = [
                *("pip", "compile", "--python", python, "--no-header", "--no-annotate"),
                *(*arguments, str(folder / "pyproject.toml"), "--only-binary", ":all:"),
            ]
            env = {"UV_INDEX": self._net.mirrored(order.index or PYPI)}
            while True:
                try:
                    allowed = [f"--no-binary={name}" for name in from_sdist]
                    answer = self._run([*command, *allowed], "resolve the stack's packages", env)
                    break
                except (ResolveError, FetchError) as error:  # AMD's `rocm` is one that has no wheel
                    named = direct.intersection(_NO_WHEELS.findall(error.message))
                    if named <= set(from_sdist):
                        raise
                    from_sdist += named
        pins = (line.partition("==") for line in answer.splitlines())
        return {name: version.strip() for name, equals, version in pins if equals}

    def changes(self, python: Path, order: Order, *, wheels_only: Sequence[str] = ()) -> Changes:
        """What `install` would do. It changes nothing."""
        flags = [word for name in wheels_only for word in ("--only-binary", name)]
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
        place = ["--prefix", str(prefix)] if prefix else []
        self._install(python, order, ["--no-deps", "--reinstall", *place])

    def uninstall(self, python: Path, names: Sequence[str]) -> None:
        self._run(["pip", "uninstall", "--python", python, *names], "remove packages")

    def build_command(self, python: Path, source: Path, out: Path) -> proc.Argv:
        """Builds a wheel with what `python` has. The caller gives the environment."""
        return [
            *(find_uv_bin(), "build", "--wheel", "--no-build-isolation", "--no-config"),
            *("--no-cache", "--offline", "--python", python, "--out-dir", out, source),
        ]

    def _install(self, python: Path, order: Order, flags: Sequence[str]) -> str:
        with self._project(order) as (folder, arguments):
            command: proc.Argv = ["pip", "install", "--python", python, *flags, *arguments]
            return self._run([*command, "-r", folder / "pyproject.toml"], "install packages")

    @contextmanager
    def _project(self, order: Order) -> Iterator[tuple[Path, list[str]]]:
        """Only a project file can tie a name to one index, and only for a direct requirement."""
        direct = {canonicalize_name(Requirement(text).name) for text in order.requirements}
        project: dict[str, object] = {
            "project": {
                "name": "gfxsmith-order",
                "version": "0",
                "dependencies": order.requirements,
            }
        }
        if order.index:
            index = {"name": "stack", "url": self._net.mirrored(order.index), "explicit": True}
            sources = {name: {"index": "stack"} for name in sorted(order.owned & direct)}
            project["tool"] = {"uv": {"index": [index], "sources": sources}}
        with tempfile.TemporaryDirectory(prefix="gfxsmith-") as name:
            folder = Path(name)
            (folder / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
            arguments = []
            for kind, lines in (("constraints", order.constraints), ("excludes", order.excluded)):
                if lines:
                    (folder / kind).write_text("\n".join(sorted(lines)), encoding="utf-8")
                    arguments += [f"--{kind}", (folder / kind).as_uri()]  # uv splits it at spaces
            yield folder, arguments

    def _run(self, arguments: proc.Argv, purpose: str, env: Mapping[str, str] | None = None) -> str:
        argv: proc.Argv = [find_uv_bin(), "--color", "never", "--no-progress", *arguments]
        # From the root, so that no project in the user's folder configures uv.
        finished = proc.run(argv, env={**self._env, **(env or {})}, cwd=Path("/"))
        if not finished.ok:
            raise _failure(purpose, finished.output, offline=self._net.offline)
        return finished.stdout


def _failure(purpose: str, output: str, *, offline: bool) -> GfxsmithError:
    _, marker, rest = output.partition("error: ")
    lines = (rest if marker else output).replace("gfxsmith-order", "this install").splitlines()
    told = "\n".join([line for line in lines if line.strip()][:20])
    message = f"cannot {purpose}: {told}"
    if offline and _NOT_CACHED.search(output):
        return FetchError(message, hint="run once without --offline")
    if _NETWORK_FAILURE.search(output):
        return FetchError(message, hint=NETWORK_HINT)
    if "No solution found" in output:
        return ResolveError(
            message, hint="change or uninstall the package that is in the way, or use a new --env"
        )
    if "No interpreter found" in output or "No download found" in output:
        return ResolveError(message, hint="install that Python, or name another with --python")
    return InstallError(message, hint="mend the cause above and run the command again")
