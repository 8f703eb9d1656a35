"""gfxsmith remove"""

from typing import Annotated

import typer

from gfxsmith.base.errors import UsageError
from gfxsmith.cli.options import ENVIRONMENT, Call, DryRun, command, require_consent
from gfxsmith.cli.render import env_flag
from gfxsmith.cli.text import table, wrapped


@command(*ENVIRONMENT, "time_limit")
def main(
    call: Call,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COMPONENT]...", help="Default: the whole environment, if named."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Delete the whole environment, after asking.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Remove components, or a whole environment."""
    if names and everything:
        raise UsageError("--all removes every component", hint="leave out either it or the names")
    if names:
        _components(call, names, dry_run)
    elif everything or _is_named_by_flag(call):
        _environment(call, dry_run)
    else:
        raise UsageError(
            "no component was named",
            hint="name one that gfxsmith status lists, or add --all for the whole environment",
        )


def _is_named_by_flag(call: Call) -> bool:
    """A variable names the environment for every command, so it is no request to delete it."""
    settings = call.settings
    by_variable = any(settings.environ.get(name) for name in ("GFXSMITH_ENV", "GFXSMITH_INTO"))
    return bool(settings.env_was_named or settings.into) and not by_variable


def _components(call: Call, names: list[str], dry_run: bool) -> None:
    from gfxsmith.operations.remove import remove

    target, removal = remove(names, call.settings, call.output.event, dry_run=dry_run)
    packages = ", ".join(removal.packages) or "none"
    rows = [
        ("components", ", ".join(each.name for each in removal.leaving)),
        ("packages", packages),
    ]
    lines = [wrapped(f"{'Would remove' if dry_run else 'Removed'} from {target.path}:")]
    lines += table(rows)
    lines += (wrapped(f"{name} stays: {why}.") for name, why in removal.spared.items())
    data = [
        directory
        for each in removal.leaving
        if (directory := target.path / "data" / each.name).is_dir()
    ]
    lines += (wrapped(f"The application's data stays in {directory}") for directory in data)
    if target.managed and not dry_run:
        lines.append(f"Undo this with: gfxsmith rollback{env_flag(call.settings, target.path)}")
    document = {
        "environment": target.path,
        "dry_run": dry_run,
        "removed": [each.name for each in removal.leaving],
        "packages": [{"name": name, "version": v} for name, v in removal.packages.items()],
        "spared": [{"name": name, "why": why} for name, why in removal.spared.items()],
        "kept": data,
    }
    call.output.result(document, lines)


def _environment(call: Call, dry_run: bool) -> None:
    from gfxsmith.operations.remove import plan_environment_removal, remove_environment

    found = plan_environment_removal(call.settings)
    rows = [("deletes", f"{found.path}: every generation, with the packages that you added")]
    rows += [("deletes", f"gfxsmith's line in {file}") for file in found.startup.values()]
    rows += [("deletes", f"its Jupyter kernel, {found.kernel}")] * bool(found.kernel)
    rows += [("keeps", f"{path} (yours to delete)") for path in found.kept]
    document = {"environment": found.path, "dry_run": dry_run, "kept": found.kept}
    call.output.result(document | {"deleted": False}, ["Removing the environment", *table(rows)])
    if not dry_run:
        require_consent(call, "This cannot be undone. Go ahead?")
        remove_environment(found, call.settings, call.output.event)
        call.output.result(
            {"deleted": True}, ["Removed. The caches stay: see gfxsmith cache info."]
        )
