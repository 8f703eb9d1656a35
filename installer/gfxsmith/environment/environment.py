"""Managed and external environments behind one interface, and the components they record."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from gfxsmith.base.errors import UsageError, did_you_mean
from gfxsmith.base.events import Sink
from gfxsmith.base.text import key_name
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.recipe import Variant
from gfxsmith.environment import external, managed
from gfxsmith.environment.activation import activation, directory_variables, visible_devices_mask
from gfxsmith.environment.record import Installed, Record
from gfxsmith.environment.transaction import Transaction
from gfxsmith.hardware.host import Detection
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.stack_index import name_of
from gfxsmith.packages.uv import Uv


@dataclass(frozen=True, slots=True)
class ChangeOptions:
    """How to make a change. `python` is what to ask uv for, and `version` its minor version.

    Without them the Python stays. `while_in_use` allows taking files from a running program.
    """

    cache_dir: Path
    python: str | Path | None = None
    version: str | None = None
    keep_failed: bool = False
    while_in_use: bool = False


@dataclass(frozen=True, slots=True)
class Environment(ABC):
    """A Python environment that gfxsmith can read, lock, and change in a transaction.

    `interpreter` is None for a managed one that has not been made yet. `environ` is what its
    Python starts with, before activation.
    """

    managed: ClassVar[bool]
    path: Path
    environ: Mapping[str, str]
    interpreter: Interpreter | None = None
    record: Record | None = None

    @abstractmethod
    def locked(self, emit: Sink, deadline: float | None) -> AbstractContextManager[None]:
        """Take the write lock, and finish or undo what an interrupted command left."""

    @abstractmethod
    def transaction(
        self, uv: Uv, emit: Sink, change: ChangeOptions
    ) -> AbstractContextManager[Transaction]:
        """Start a change, which is kept only if the block succeeds. The caller holds the lock."""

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
        """The command-line flag that selects this environment."""
        return f"--{'env' if self.managed else 'into'} {shlex.quote(str(self.path))}"

    @property
    def ours(self) -> Mapping[str, str]:
        """The distributions that gfxsmith put there, with their versions."""
        return self.record.ours if self.record else {}

    def variables(self, detection: Detection, *, pinned: bool = True) -> dict[str, str]:
        """Return what activation sets. With `pinned`, paths name this very generation."""
        prefix, scripts = self.python.prefix, self.python.scripts
        if self.managed and not pinned:
            prefix, scripts = self.path, self.path / "bin"
        record = self.record
        recorded = {**record.compiler_variables, **record.variables} if record else {}
        mask = visible_devices_mask(detection, detection.build_for)
        directories = directory_variables(record.directories, self.environ) if record else {}
        return activation(prefix, scripts, recorded, mask, self.environ) | directories


@dataclass(frozen=True, slots=True)
class ManagedEnvironment(Environment):
    """An environment that gfxsmith made. Each change is a new generation."""

    managed: ClassVar[bool] = True

    @contextmanager
    def locked(self, emit: Sink, deadline: float | None) -> Iterator[None]:
        with managed.holding_lock(self.path, emit, deadline):
            managed.repair(self.path, trusting=True)
            managed.gather(self.path)
            yield

    def transaction(
        self, uv: Uv, emit: Sink, change: ChangeOptions
    ) -> AbstractContextManager[Transaction]:
        python = change.python or self.python.base_executable
        inherit = bool(self.interpreter and change.version in (None, self.interpreter.version))
        return managed.next_generation(
            self.path, uv, python, inherit=inherit, keep_failed=change.keep_failed, emit=emit
        )


@dataclass(frozen=True, slots=True)
class ExternalEnvironment(Environment):
    """The user's own environment (--into). A change is previewed, then made under a journal."""

    managed: ClassVar[bool] = False

    def locked(self, emit: Sink, deadline: float | None) -> AbstractContextManager[None]:
        return external.locked_environment(self.python, emit, deadline)

    def transaction(
        self, uv: Uv, emit: Sink, change: ChangeOptions
    ) -> AbstractContextManager[Transaction]:
        return external.journalled(
            self.python, uv, change.cache_dir, while_in_use=change.while_in_use
        )


@dataclass(frozen=True, slots=True)
class InstalledComponent:
    """A component that an environment records.

    `variant` is None where the recipe is gone. `needs` and `wants` name other installed components.
    """

    name: str
    installed: Installed
    variant: Variant | None
    needs: tuple[str, ...]
    wants: tuple[str, ...]

    @property
    def uses(self) -> tuple[str, ...]:
        return (*self.needs, *self.wants)

    @property
    def title(self) -> str:
        return f"{self.name}[{self.installed.variant}]" if self.installed.variant else self.name


def installed_components(
    environment: Environment, catalog: Catalog
) -> dict[str, InstalledComponent]:
    """Return the recorded components, in the order of installation.

    Where an older record lacks `needs`, they come from today's recipe.
    """
    recorded = environment.record.components if environment.record else {}

    def installed(spellings: tuple[str, ...]) -> tuple[str, ...]:
        names = (r.name if (r := catalog.recipes.named(s)) else s for s in spellings)
        return tuple(name for name in names if name in recorded)

    found = {}
    for name, kept in recorded.items():
        variant = _variant(name, kept, catalog)
        source = variant if kept.needs is None else kept
        needs, wants = (source.needs or (), source.wants) if source else ((), ())
        found[name] = InstalledComponent(name, kept, variant, installed(needs), installed(wants))
    return found


def installed_name(text: str, environment: Environment, catalog: Catalog) -> str:
    """Return the name of the recorded component that a user means, even if its recipe is gone."""
    python, word = environment.python, bare_name(text)
    recorded = environment.record.components if environment.record else {}
    name = recipe.name if (recipe := catalog.recipes.named(word)) else word
    if found := next((each for each in recorded if key_name(each) == key_name(name)), None):
        return found
    hint = did_you_mean(name, recorded, otherwise="see gfxsmith status")
    if python.find([word]):
        hint = f"{word} is an ordinary package there, which pip can change"
    raise UsageError(
        f"gfxsmith has not installed {text!r} as a component in {environment.path}", hint=hint
    )


def bare_name(text: str) -> str:
    """Strip the variant and the version from a component argument."""
    return re.split(r"[\[<>=!~]", text)[0].strip()


def listed_packages(environment: Environment) -> list[str]:
    """Name the user's packages that gfxsmith installed because `packages` listed them."""
    return list(map(name_of, environment.record.packages)) if environment.record else []


def _variant(name: str, kept: Installed, catalog: Catalog) -> Variant | None:
    variants = catalog.recipes[name].variants if name in catalog.recipes else ()
    indexed = variants[kept.variant_index : kept.variant_index + 1]
    return next((v for v in (*indexed, *variants) if v.name == kept.variant), None)
