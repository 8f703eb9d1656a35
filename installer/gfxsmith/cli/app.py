"""The entry point: dispatches a command line, and turns errors into text and an exit status."""

import gc
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from typing import Annotated, Any, NoReturn

import typer

from gfxsmith.base.errors import GfxsmithError, InstallError, UsageError, did_you_mean
from gfxsmith.cli.output import Output
from gfxsmith.cli.text import open_closed_streams, say

# Each is the function `main` in the module of that name, or else its `SUBCOMMANDS`.
COMMANDS = (
    *("install", "plan", "init", "run", "env", "status", "update", "remove", "rollback"),
    *("verify", "bench", "doctor", "diagnose", "system"),
    *("lock", "fetch", "build", "cache", "export"),
    *("detect", "features", "inspect", "list", "show", "recipe", "completion"),
)
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Interrupted(GfxsmithError):
    exit_code = 130


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"gfxsmith {version('gfxsmith')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    """Install and build ROCm software for your AMD GPU, and prove that it works.

    Start with: gfxsmith install flash-attention
    """


def _placeholder() -> None:
    pass


def make_app(commands: Sequence[str] = COMMANDS, *, only_listed: bool = False) -> typer.Typer:
    """Build the typer app. With `only_listed`, commands get a name and help text only.

    Reading the options of every command takes longer than all the rest of --help.
    """
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in commands:
        module = import_module(f"gfxsmith.cli.commands.{name}")
        subcommands = getattr(module, "SUBCOMMANDS", None)
        if only_listed:
            app.command(name, help=(module if subcommands else module.main).__doc__)(_placeholder)
        elif subcommands:
            group = typer.Typer(help=module.__doc__, rich_markup_mode=None)
            for word, function in subcommands.items():
                group.command(word)(function)
            app.add_typer(group, name=name)
        else:
            app.command(name, context_settings=getattr(module, "CONTEXT", None))(module.main)
    return app


def execute(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    if arguments and arguments[0] == "__complete":
        return _complete(arguments[1:])
    own = takewhile(lambda word: word != "--", arguments)
    output = Output(json="--json" in own and arguments[0] != "run")
    try:
        status = _dispatch(list(arguments) or ["--help"], output)
    except GfxsmithError as error:
        output.error(error)
        status = error.exit_code
    try:
        output.close()
    except InstallError as error:
        output.error(error)
        return status or error.exit_code
    return status


def _command_for(arguments: Sequence[str]) -> Any:
    if arguments and arguments[0] in COMMANDS:
        return typer.main.get_command(make_app(arguments[:1]))
    may_run = arguments and arguments[0] == "--"
    return typer.main.get_command(make_app(only_listed=not may_run))


def _complete(words: Sequence[str]) -> int:
    """Print the completions. Errors are suppressed, as they would disturb the prompt."""
    from gfxsmith.cli.completer import completions

    with suppress(GfxsmithError, OSError):
        for line in completions(_command_for(words[:-1]), words):
            say(line)
    return 0


def _dispatch(arguments: list[str], output: Output) -> int:
    app = _command_for(arguments)
    try:
        with app.make_context("gfxsmith", list(arguments), obj=output) as context:
            app.invoke(context)
    except typer.Exit as end:
        return end.exit_code
    except typer.TyperException as error:
        raise usage_error_for(error, app, arguments) from error
    except (KeyboardInterrupt, typer.Abort) as error:
        raise Interrupted("interrupted", hint="run the same command again to continue") from error
    except GfxsmithError:
        raise
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        raise InstallError(
            f"{error.strerror or error}{place}",
            hint="check the space and permissions there; GFXSMITH_HOME moves gfxsmith's own files",
        ) from error
    except Exception as error:
        traceback.print_exc()
        raise GfxsmithError(
            f"a bug in gfxsmith: {error!r}", hint="please report it, with the lines above"
        ) from error
    return 0


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    from gfxsmith.base import proc

    open_closed_streams()
    proc.end_children_on_signals()
    # Imports make many objects and no garbage. Searching them, at the start and again at the exit,
    # takes a fifth of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = execute(sys.argv[1:])
    gc.freeze()
    for stream in (sys.stdout, sys.stderr):  # Python would report a failure of its own last flush
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


# Other tools' commands. Matching by spelling would mislead: uninstall is nearest to install.
_SYNONYMS = {
    **dict.fromkeys(("uninstall", "rm", "delete"), "remove"),
    **dict.fromkeys(("add", "sync"), "install"),
    **dict.fromkeys(("search", "ls"), "list"),
    "upgrade": "update",
    "info": "show",
    "activate": "env",
    "undo": "rollback",
    "check": "verify",
    "test": "verify",
    "help": "--help",
    "version": "--version",
}


def usage_error_for(error: typer.TyperException, root: Any, arguments: Sequence[str]) -> UsageError:
    """Convert typer's error to a UsageError with a suggestion. `root` is typer's command."""
    command, path, rest = root, ["gfxsmith"], list(arguments)
    while rest and rest[0] in getattr(command, "commands", ()):
        command = command.commands[rest[0]]
        path.append(rest.pop(0))
    hint = f"see {' '.join(path)} --help"
    words = getattr(command, "commands", None)
    if flag := getattr(error, "option_name", None):
        flags = [each for p in command.params for each in p.opts if each.startswith("--")]
        if flag in flags:
            return UsageError(error.format_message(), hint=hint)
        hint = did_you_mean(flag, [*flags, "--help"], otherwise=hint)
        if words and set(rest) & set(words):
            hint = f"put {flag} after the command"
        return UsageError(error.message, hint=hint)
    if words and rest:
        meant = _suggest_command(rest[0]) if command is root else None
        return UsageError(
            f"there is no command {rest[0]!r}",
            hint=f"did you mean {meant}? Otherwise {hint}"
            if meant
            else did_you_mean(rest[0], words, otherwise=hint),
        )
    kind = getattr(getattr(error, "param", None), "type", None)
    if choices := getattr(kind, "choices", None):
        typed = (word.rpartition("=")[2] for word in rest)
        wrong = next((word for word in typed if f"{word!r} is not" in error.message), "")
        hint = did_you_mean(wrong, map(str, choices), otherwise=hint)
    return UsageError(error.format_message(), hint=hint)


def _suggest_command(word: str) -> str | None:
    from gfxsmith.catalog.load import load_catalog

    with suppress(GfxsmithError):
        if recipe := word.lower() not in _SYNONYMS and load_catalog().recipes.named(word):
            return f"install {recipe.name}"
    return _SYNONYMS.get(word.lower())
