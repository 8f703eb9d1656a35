"""The checklist of `gfxsmith init`."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress

import questionary

from gfxsmith.base.errors import GfxsmithError, ResolveError
from gfxsmith.base.text import format_duration, format_size
from gfxsmith.cli.render import arch_text
from gfxsmith.cli.text import paint, say, wrapped
from gfxsmith.operations.init import ComponentOffer, ComponentOffers, InstallCost

_MARGIN = " " * 5  # questionary's pointer and box


def ask(offers: ComponentOffers, ticked: Sequence[str]) -> list[str]:
    """Ask which components to install. After a conflict, show the reason and ask again."""
    fitting, refused = offers.fitting()
    say(wrapped(f"For {arch_text(offers.detection)}."))
    if refused:
        say(
            wrapped(
                f"Not available for this GPU: {', '.join(refused)} (gfxsmith plan NAME says why)."
            )
        )
    if not fitting:
        return []
    earlier = {}
    for text in ticked:
        with suppress(GfxsmithError):
            earlier[offers.catalog.wanted(text).name] = text
    header, *titles = _titles(fitting)
    values = [earlier.get(offer.recipe.name, offer.recipe.name) for offer in fitting]
    say(wrapped(_legend(offers)))
    chosen: list[str] = list(earlier.values())
    while True:
        choices = [
            questionary.Choice(title, value, checked=value in chosen)
            for title, value in zip(titles, values, strict=True)
        ]
        keys = f"(space ticks, enter writes the file)\n{_MARGIN}{header}"
        chosen = questionary.checkbox(
            "Components", choices, instruction=keys, erase_when_done=True
        ).unsafe_ask()
        try:
            if chosen and offers.plan(chosen):
                return list(chosen)
            say("Tick at least one, or leave with Ctrl-C.")
        except ResolveError as error:
            say(wrapped(error.message, lead=paint("conflict:", "red") + " "))


def _legend(offers: ComponentOffers) -> str:
    text = "Each figure includes what the component needs, apart from the stack (torch and ROCm)."
    if (stack := offers.usual_stack()) and stack.download_mb:
        text += (
            f" That is a download of about {format_size(stack.download_mb * 2**20)} for one arch."
        )
    return text


def _titles(offers: Sequence[ComponentOffer]) -> list[str]:
    rows = [("", "build", "disk", "")]
    rows += [
        (
            offer.recipe.name,
            _format_cost(offer.build_s, format_duration),
            "stack"
            if offer.is_stacks
            else _format_cost(offer.disk_mb, lambda mb: format_size(mb * 2**20)),
            offer.recipe.heading.summary,
        )
        for offer in offers
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = shutil.get_terminal_size().columns - len(_MARGIN) - 1
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return [line if len(line) <= room else f"{line[: room - 1]}…" for line in lines]


def _format_cost(amount: InstallCost, words: Callable[[float], str]) -> str:
    if not amount.known:
        return "none" if amount.whole else "unknown"
    return words(amount.known) if amount.whole else f">{words(amount.known)}"
