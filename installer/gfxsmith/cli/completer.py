"""The words that may come next on a command line, for the scripts of `gfxsmith completion`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from gfxsmith.config.load import ROCM_WORDS, load_settings

# A word, and what it means.
Offers = Mapping[str, str]
_FIXED = {"rocm": ROCM_WORDS, "require": ("compiled", "emulated", "gpu")}
_PATH_OPTIONS = ("env", "into", "recipes")


def completions(root: Any, words: Sequence[str]) -> list[str]:
    """List the completions of the last of `words`. `root` is typer's command."""
    *before, typed = words or [""]
    lead = ""
    if typed == "=":  # bash makes words of --arch, = and gfx9
        typed = ""
    elif typed.startswith("--") and "=" in typed:
        flag, _, typed = typed.partition("=")
        before, lead = [*before, flag], f"{flag}="
    offers = _candidates(root, [word for word in before if word != "="], typed)
    return [
        f"{lead}{word}\t{' '.join(meaning.split())}".rstrip()
        for word, meaning in offers.items()
        if word.lower().startswith(typed.lower())
    ]


def _candidates(command: Any, before: list[str], typed: str) -> Offers:
    while before and before[0] in getattr(command, "commands", ()):
        command = command.commands[before.pop(0)]
    if "--" in before:
        return {}
    flags = {flag: p for p in command.params if p.param_type_name == "option" for flag in p.opts}
    given: dict[str, list[str]] = {}
    for flag, value in pairwise(before):
        if flag in flags and flags[flag].name in _PATH_OPTIONS:
            given.setdefault(flags[flag].name, []).append(value)
    if before and (option := flags.get(before[-1])) and not option.is_flag:
        return _values(option, command.name, given, typed)
    if typed.startswith("-"):
        shown = {flag: p.help or "" for flag, p in flags.items() if not p.hidden}
        return shown | {"--help": "Show the help."}
    if hasattr(command, "commands"):
        return {name: each.get_short_help_str(70) for name, each in command.commands.items()}
    argument = next((p for p in command.params if p.param_type_name == "argument"), None)
    return _values(argument, command.name, given, typed) if argument else {}


def _values(parameter: Any, command: str, given: Mapping[str, list[str]], typed: str) -> Offers:
    if fixed := getattr(parameter.type, "choices", None) or _FIXED.get(parameter.name):
        return dict.fromkeys(map(str, fixed), "")
    if "ARCH" in (parameter.metavar or "") or parameter.name == "arch":
        from gfxsmith.hardware.arch import load_archs

        return {name: ", ".join(row.products[:2]) for name, row in load_archs().rows.items()}
    if "COMPONENT" not in (parameter.metavar or "") and parameter.name not in ("stack", "set"):
        return {}
    from gfxsmith.operations.catalog import catalog
    from gfxsmith.operations.environments import open_environment

    settings = load_settings({k: v if k == "recipes" else v[-1] for k, v in given.items()})
    if command in ("remove", "update") and parameter.param_type_name == "argument":
        record = open_environment(settings).record
        return {name: c.version or "" for name, c in record.components.items()} if record else {}
    known = catalog(settings)
    if parameter.name == "stack":
        return {name: f"ROCm {stack.rocm}" for name, stack in known.stacks.items()}
    if parameter.name != "set":
        matching = (name for name in known.recipes if name.startswith(typed.lower()))
        return {name: known.recipes[name].heading.summary for name in matching}
    if "." not in typed:
        with_options = known.recipes.mentioning("options")
        return {f"{r.name}.": "" for r in with_options if any(v.options for v in r.variants)}
    name = typed.partition(".")[0]
    variants = known.recipe(name).variants
    return {f"{name}.{key}=": o.help for variant in variants for key, o in variant.options.items()}
