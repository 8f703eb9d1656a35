"""`doctor --fix` and `--undo`: applies repairs in one transaction, and reverts them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gfxsmith.base.errors import InstallError, UsageError
from gfxsmith.base.events import Sink, discard
from gfxsmith.base.files import read_text_or_empty, remove_empty_parents
from gfxsmith.config.settings import Settings
from gfxsmith.diagnose.findings import Repair
from gfxsmith.doctor.run import flag_for, select_environment
from gfxsmith.environment import external
from gfxsmith.environment.activation import variables_pth
from gfxsmith.environment.environment import ChangeOptions, Environment
from gfxsmith.environment.transaction import Transaction
from gfxsmith.operations.environments import changing
from gfxsmith.operations.services import Services
from gfxsmith.packages.interpreter import inspect_python
from gfxsmith.packages.spec import Changes, InstallSpec
from gfxsmith.scripts.journal import Journal

VARIABLES_FILE = "gfxsmith-doctor.pth"
# The journal of the last fix, with the files that it replaced, and a digest of what it left.
UNDO = ".gfxsmith-undo"
_DIGEST_FILE = "left"


def fix(
    target: Environment, repairs: Sequence[Repair], settings: Settings, emit: Sink = discard
) -> str:
    """Apply the repairs, all or none, and return the command that undoes them."""
    seen = target.python
    with changing(replace(settings, into=seen.executable), emit, target) as now:
        if now.python.distributions != seen.distributions:
            raise InstallError(
                f"{target.path} changed while it was examined", hint="run gfxsmith doctor again"
            )
        uv = Services(settings, emit).uv
        if target.managed:
            with now.transaction(uv, emit, ChangeOptions()) as transaction:
                _apply(repairs, transaction, target)
            return f"gfxsmith rollback{flag_for(target)}"
        undo_dir = seen.prefix / UNDO
        with external.journalled(seen, uv, while_in_use=True, keep_at=undo_dir) as transaction:
            _apply(repairs, transaction, target)
        (undo_dir / _DIGEST_FILE).write_text(external.packages_digest(seen))
    return f"gfxsmith doctor --undo{flag_for(target)}"


def undo(settings: Settings, emit: Sink = discard) -> Path:
    """Restore what the last fix replaced, in an environment that has no generations."""
    if not (target := select_environment(settings, emit)):
        raise UsageError("there is no environment to undo a fix in", hint="name one with --into")
    if target.managed:
        message = f"--undo does not apply to {target.path}, where each fix is a new generation"
        raise UsageError(message, hint=f"run gfxsmith rollback{flag_for(target)}")
    undo_dir = target.path / UNDO
    with external.locked_environment(target.python, emit, settings.limits.deadline):
        if not Journal(undo_dir).is_open:
            hint = "only the last gfxsmith doctor --fix is kept"
            raise UsageError(f"there is no fix to undo in {target.path}", hint=hint)
        if read_text_or_empty(undo_dir / _DIGEST_FILE) != external.packages_digest(target.python):
            raise UsageError(
                f"the packages in {target.path} have changed since the fix",
                hint=f"undoing it could damage them; delete {undo_dir} to free its space",
            )
        external.undo(target.python, undo_dir)
    return target.path


def _apply(repairs: Sequence[Repair], transaction: Transaction, target: Environment) -> None:
    python, staged = target.python, inspect_python(transaction.python, target.environ)

    def in_staging(path: Path) -> Path:
        for real, place in ((python.purelib, staged.purelib), (python.scripts, staged.scripts)):
            if path.is_relative_to(real):
                return place / path.relative_to(real)
        return staged.prefix / path.relative_to(python.prefix)

    for repair in repairs:
        files = [in_staging(python.prefix / path) for path in repair.delete]
        transaction.delete([path for path in files if path.is_symlink() or path.exists()])
        remove_empty_parents(files, staged.purelib)
        if repair.variables:
            path = staged.purelib / VARIABLES_FILE
            earlier = path.read_text() if path.exists() else ""
            transaction.write(path, earlier + variables_pth(repair.variables))
        if wanted := repair.download:
            spec = InstallSpec([str(wanted)], wanted.index, owned=frozenset([wanted.name]))
            transaction.install(spec, Changes({wanted.name: wanted.version}, {}))
