"""The environment that a command is about."""

import errno
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.base.errors import UsageError, did_you_mean
from gfxsmith.base.events import Note, Sink, discard
from gfxsmith.base.filelocks import locked
from gfxsmith.base.text import key_name
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.recipe import Variant
from gfxsmith.config.settings import Settings
from gfxsmith.environment import external
from gfxsmith.environment.activation import activation, hiding_mask
from gfxsmith.environment.managed import (
    check_is_free,
    claim,
    current,
    is_managed,
    needs_repair,
    repair,
    root_of,
)
from gfxsmith.environment.record import Installed, Record, read_record
from gfxsmith.hardware.host import Detection
from gfxsmith.packages.interpreter import Interpreter, inspect_python, python_in, read_venv
from gfxsmith.packages.stack_index import name_of


@dataclass(frozen=True, slots=True)
class Environment:
    """`interpreter` is None for a managed environment that has not been made yet.

    `environ` is what its Python starts with, before activation.
    """

    path: Path
    managed: bool
    environ: Mapping[str, str]
    interpreter: Interpreter | None = None
    record: Record | None = None

    @property
    def python(self) -> Interpreter:
        if not self.interpreter:
            raise UsageError(
                f"there is no environment at {self.path}",
                hint="make it with gfxsmith install COMPONENT, or name one with --env or --into",
            )
        return self.interpreter

    @property
    def flag(self) -> str:
        """How a command names it."""
        return f"--{'env' if self.managed else 'into'} {shlex.quote(str(self.path))}"

    @property
    def ours(self) -> Mapping[str, str]:
        """The distributions that gfxsmith put there, with their versions."""
        return self.record.ours if self.record else {}

    def variables(self, detection: Detection, *, pinned: bool = True) -> dict[str, str]:
        """What activation sets. `pinned` names the generation itself, which may not be current."""
        prefix, scripts = self.python.prefix, self.python.scripts
        if self.managed and not pinned:
            prefix, scripts = self.path, self.path / "bin"
        record = self.record
        recorded = {**record.compiler_variables, **record.variables} if record else {}
        mask = hiding_mask(detection, detection.build_for)
        return activation(prefix, scripts, recorded, mask, self.environ)


def find_environment(settings: Settings) -> Environment:
    """The environment of --into, or else the managed one, which need not exist."""
    if not settings.into:
        check_is_free(settings.env)
        return _managed(settings.env, settings)
    return _existing(settings.into, settings)


def open_environment(settings: Settings, emit: Sink = discard) -> Environment:
    """For commands that change nothing: it exists, and --env may name any environment."""
    is_ours = is_managed(settings.env) and current(settings.env)
    is_named = settings.env_was_named and (settings.env / "bin/python").exists()
    if settings.into or is_ours or is_named:
        return _settled(settings.into or settings.env, settings, emit)
    if not settings.env_was_named and (active := active_environment(settings)):
        emit(Note(f"gfxsmith has made no environment here; using the active one, {active}"))
        return _settled(active, settings, emit)
    target = _managed(settings.env, settings)
    return replace(target, interpreter=target.python)  # which raises if it has not been made


def open_for_use(settings: Settings, emit: Sink, *, trusting: bool) -> Environment:
    """Open an environment, and repair it first if it was moved or copied.

    The caller is `trusting` if it is going to run the environment's programs.
    """
    target = open_environment(settings, emit)
    if not (target.managed and needs_repair(target.path, trusting=trusting)):
        return target
    try:
        with locked(claim(target.path), str(target.path), emit, settings.limits.deadline):
            repair(target.path, trusting=trusting)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT):
            raise
    return _managed(target.path, settings)


def refuse_a_colon(environment: Path) -> None:
    if os.pathsep in str(environment):
        raise UsageError(
            f"{environment} cannot be put on the PATH, as it has a colon in it",
            hint="rename that directory, or give --env a path without one",
        )


def active_environment(settings: Settings) -> Path | None:
    named = settings.environ.get("VIRTUAL_ENV") or settings.environ.get("CONDA_PREFIX")
    return Path(named) if named else None


def _settled(path: Path, settings: Settings, emit: Sink) -> Environment:
    """Never half way through an install that was killed."""
    target = _existing(path, settings)
    was_undone = not target.managed and external.wait_or_recover(
        target.python, emit, settings.limits.deadline
    )
    return _existing(path, settings) if was_undone else target


def _existing(path: Path, settings: Settings) -> Environment:
    if is_managed(path):
        return _managed(path, settings)
    python = python_in(path)
    if root := root_of(python.parent.parent):
        return _managed(root, settings)
    interpreter = inspect_python(python, settings.environ)
    prefix = interpreter.prefix
    return Environment(prefix, False, settings.environ, interpreter, read_record(prefix))


def _managed(root: Path, settings: Settings) -> Environment:
    environ = {k: v for k, v in settings.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    if not (folder := current(root)):
        return Environment(root, True, environ)
    if not (folder / "bin/python").exists():
        raise UsageError(
            f"the Python that {root} was made with is gone",
            hint=f"install {(folder / 'bin/python').resolve()} again, or use a new --env",
        )
    return Environment(root, True, environ, read_venv(folder), read_record(folder))


# The components that an environment records, and how they depend on each other.


@dataclass(frozen=True, slots=True)
class InstalledComponent:
    """`variant` is None where the recipe is gone. `needs` and `wants` name other holdings."""

    name: str
    kept: Installed
    variant: Variant | None
    needs: tuple[str, ...]
    wants: tuple[str, ...]

    @property
    def uses(self) -> tuple[str, ...]:
        return (*self.needs, *self.wants)

    @property
    def title(self) -> str:
        return f"{self.name}[{self.kept.variant}]" if self.kept.variant else self.name


def installed_components(target: Environment, catalog: Catalog) -> dict[str, InstalledComponent]:
    """In the order of installation. An older record leaves the needs to today's recipe."""
    recorded = target.record.components if target.record else {}

    def held(spellings: tuple[str, ...]) -> tuple[str, ...]:
        names = (r.name if (r := catalog.recipes.named(s)) else s for s in spellings)
        return tuple(name for name in names if name in recorded)

    found = {}
    for name, kept in recorded.items():
        variant = _variant(name, kept, catalog)
        source = variant if kept.needs is None else kept
        needs, wants = (source.needs or (), source.wants) if source else ((), ())
        found[name] = InstalledComponent(name, kept, variant, held(needs), held(wants))
    return found


def installed_name(text: str, target: Environment, catalog: Catalog) -> str:
    """The recorded component that a user means, even one whose recipe is gone."""
    python, word = target.python, bare_name(text)
    recorded = target.record.components if target.record else {}
    name = recipe.name if (recipe := catalog.recipes.named(word)) else word
    if found := next((each for each in recorded if key_name(each) == key_name(name)), None):
        return found
    hint = did_you_mean(name, recorded, otherwise="see gfxsmith status")
    if python.find([word]):
        hint = f"{word} is an ordinary package there, which pip can change"
    raise UsageError(
        f"gfxsmith has not installed {text!r} as a component in {target.path}", hint=hint
    )


def bare_name(text: str) -> str:
    """Without a variant or a version."""
    return re.split(r"[\[<>=!~]", text)[0].strip()


def listed_packages(target: Environment) -> list[str]:
    """The user's own that gfxsmith installed for them, as `packages` asked."""
    return list(map(name_of, target.record.packages)) if target.record else []


def _variant(name: str, kept: Installed, catalog: Catalog) -> Variant | None:
    variants = catalog.recipes[name].variants if name in catalog.recipes else ()
    indexed = variants[kept.variant_index : kept.variant_index + 1]
    return next((v for v in (*indexed, *variants) if v.name == kept.variant), None)
