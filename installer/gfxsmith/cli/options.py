"""What commands share: their options, the decorator that adds them, and the consent prompt."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

import typer

from gfxsmith.base.errors import RelaxableError, UsageError
from gfxsmith.base.urls import redact
from gfxsmith.cli.output import Output
from gfxsmith.config.load import load_settings
from gfxsmith.config.settings import Settings

Components = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[COMPONENT]...",
        help="Such as torch or 'flash-attention[ck]', or a package, directory or git URL as for "
        "pip. Default: those in gfxsmith.toml.",
    ),
]
Result = TypeVar("Result")
Flag, Text, Texts = bool | None, str | None, list[str] | None
ARCH = ("arch", "strict", "sysroot")
ENVIRONMENT = ("env", "into", "recipes")
STACK = ("python", "stack", "rocm", "driver", "kernel", "gfx_override")
PROJECT = ("requirements", "editable", "extra", "group", "relax", "exclude", "cpu_only")
REQUEST = (*ARCH, *ENVIRONMENT, *STACK, "set", "for_model", "training", *PROJECT)
_SHORT = {"requirements": ["-r"], "editable": ["-e"]}
CACHE = ("cache", "cache_read_only")
CHECKS = ("require", "simulator")
BUILD = ("jobs", "memory", "time_limit", "scheduler", *CHECKS, "keep_failed", *CACHE)
_GLOBAL = ("offline", "yes", "json")
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change, and stop.")]


# name: type, placeholder, help
_OPTIONS: dict[str, tuple[object, str | None, str]] = {
    "arch": (Texts, "ARCH", "A gfx name, a product such as MI300X, or a list. Default: detected."),
    "strict": (Flag, None, "Fail instead of falling back to Default (gfx1100)."),
    "sysroot": (Text, "DIR", "Read sys/, proc/, dev/, etc/ and opt/ under DIR."),
    "env": (Text, "PATH", "The managed environment."),
    "into": (Text, "PATH", "Use an existing venv, conda environment or interpreter."),
    "python": (Text, "VERSION|PATH", "The Python of a managed environment."),
    "stack": (Text, "NAME", "The set of ROCm and torch versions."),
    "rocm": (
        Text,
        "WHERE",
        "ROCm: auto, pip, system, tarball, embedded, a directory or an archive.",
    ),
    "driver": (Text, "VERSION", "The amdgpu driver where it will run. Default: this machine's."),
    "kernel": (Text, "VERSION", "The Linux kernel where it will run. Default: this machine's."),
    "gfx_override": (Flag, None, "Treat a GPU that no stack supports as a related one."),
    "requirements": (Texts, "FILE", "A requirements file, pyproject.toml or environment.yml."),
    "editable": (Texts, "DIR", "Install a project so that edits to its Python files count."),
    "extra": (Texts, "NAME", "An extra of the project."),
    "group": (Texts, "NAME", "A dependency group of the project."),
    "relax": (Texts, "NAME", "Let this requirement's version move to one that fits; or all."),
    "exclude": (Texts, "NAME", "Leave this package out, whatever asks for it."),
    "cpu_only": (Texts, "NAME", "Build this extension without its GPU code."),
    "set": (Texts, "NAME.OPTION=VALUE", "Set a recipe's option. Repeatable."),
    "for_model": (Texts, "CONFIG", "Build only what this config, directory or hub model needs."),
    "training": (Flag, None, "With --for-model: build for training too."),
    "recipes": (Texts, "DIR", "More recipes; they override the bundled ones."),
    "jobs": (Text, "N", "The maximum number of compilers to run at once."),
    "memory": (Text, "SIZE", "The memory limit of a build, such as 16G."),
    "time_limit": (Text, "DURATION", "Stop work or waiting after a time such as 50m (status 7)."),
    "scheduler": (Text, "ADDRESS", "Compile on the workers of this Dask scheduler."),
    "require": (Text, "LEVEL", "Fail unless checks reach compiled, emulated, simulated or gpu."),
    "simulator": (Text, "PATH", "AMD's GPU simulator, librocjitsu.so, or none. Default: ROCm's."),
    "keep_failed": (Flag, None, "Keep a failed build's directory and the rejected environment."),
    "cache": (Text, "URL", "A shared cache: a directory, http(s)://... or s3://BUCKET/PREFIX."),
    "cache_read_only": (Flag, None, "Read from the shared cache, and never write to it."),
    "locked": (Flag, None, "Use exactly what the locks pin; fail if they are stale."),
    "bundle": (Text, "PATH", "A directory with all that a locked, offline install needs."),
    "offline": (Flag, None, "Use no network."),
    "yes": (Flag, None, "Ask no questions."),
    "json": (Flag, None, "Print one JSON object on standard output."),
}


@dataclass(frozen=True, slots=True)
class Call:
    """The settings and the output of one invocation: the first argument of every command."""

    settings: Settings
    output: Output


def command(*shared: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these shared options, which reach it inside `Call.settings`."""
    names = [name for name in _OPTIONS if name in (*shared, *_GLOBAL)]

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        def invoke(context: typer.Context, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in names}
            flags["components"] = arguments.pop("components", None)
            context.obj.json |= bool(flags.pop("json"))
            function(Call(load_settings(flags), context.obj), **arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = list(inspect.signature(function).parameters.values())[1:]
        if "components" in shared:
            own.append(
                inspect.Parameter("components", keyword, default=None, annotation=Components)
            )
        parameters = [inspect.Parameter("context", keyword, annotation=typer.Context)]
        parameters += [parameter.replace(kind=keyword) for parameter in own]
        parameters += map(_parameter, names)
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        invoke.__doc__ = function.__doc__
        return invoke

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    kind, placeholder, help_text = _OPTIONS[name]
    flags = [f"--{name.replace('_', '-')}", *_SHORT.get(name, ())]
    option = typer.Option(*flags, metavar=placeholder, help=help_text)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def relaxing(call: Call, settings: Settings, work: Callable[[Settings], Result]) -> Result:
    """Run `work`. If pins cannot be met, offer the nearest versions at a terminal, and go on."""
    while True:
        try:
            return work(settings)
        except RelaxableError as error:
            names = [name for name in error.relax if name not in settings.relax]
            taken = ", ".join(f"{name} ({to})" if to else name for name, to in error.relax.items())
            question = f"{redact(error.message)}\nRelax {taken}, and go on?"
            if not names or settings.yes or settings.locked or not call.output.confirm(question):
                raise
            relax = (*settings.relax, *names)
            settings = replace(settings, relax=relax, typed={**settings.typed, "relax": relax})


def require_consent(call: Call, question: str) -> None:
    """Raise UsageError unless --yes was given or the user answers yes."""
    if not (call.settings.yes or call.output.confirm(question)):
        raise UsageError(
            "nothing was changed, as it was not confirmed", hint="add --yes to go ahead"
        )
