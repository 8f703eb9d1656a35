"""See, share and prune what was built and downloaded."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from gfxsmith.base.errors import UsageError
from gfxsmith.base.text import format_size
from gfxsmith.base.urls import redact
from gfxsmith.cli.options import CACHE, REQUEST, Call, command
from gfxsmith.cli.text import table
from gfxsmith.config.settings import duration_s, size_bytes

if TYPE_CHECKING:
    from gfxsmith.operations.cache import CacheTransfer, CacheUsage


Value = TypeVar("Value")
Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="[COMPONENT]...", help="Only their wheels. Default: all, and objects."),
]
_KINDS = {
    "wheels": "built wheels",
    "objects": "compiled kernels and files",
    "sources": "downloads and git checkouts",
    "logs": "build logs",
    "leftovers": "files of failed or running builds",
    "packages": "uv's cache, excluding files shared with environments",
    "compiled": "ccache and byte code",
    "toolchains": "compilers and ROCm; never pruned",
}


@command(*CACHE)
def info(call: Call) -> None:
    """Show what this machine's cache and the shared one hold."""
    from gfxsmith.operations.cache import info

    settings = call.settings
    found = info(settings, call.output.event)
    lines = [f"This machine: {settings.cache_dir}", *_usage_lines(found.local)]
    shared = None
    if found.url:
        mode = " (read-only)" if settings.cache_read_only else ""
        lines += ["", f"Shared: {found.url}{mode}"]
        lines += ["  It cannot be read."] if found.shared is None else _usage_lines(found.shared)
        shared = {"url": found.url, "read_only": settings.cache_read_only}
        shared |= {"reachable": found.shared is not None, "kinds": _json(found.shared or {})}
    if found.wheels:
        lines += ["", "Wheels on this machine:", *(f"  {wheel.name}" for wheel in found.wheels)]
    local = {"path": settings.cache_dir, "kinds": _json(found.local), "wheels": found.wheels}
    call.output.result({"local": local, "shared": shared}, lines)


@command("components", *REQUEST, "locked")
def key(call: Call) -> None:
    """Print a key for a CI system's own cache."""
    from gfxsmith.operations.cache import cache_key

    made = cache_key(call.settings, call.output.event)
    call.output.result(asdict(made), [made.key])


@command(*CACHE, "recipes")
def push(
    call: Call,
    names: Names = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite existing entries.")] = False,
) -> None:
    """Copy wheels and objects to the shared cache."""
    from gfxsmith.operations.cache import push

    moved = push(call.settings, names or (), again=force, emit=call.output.event)
    _show(call, moved, "Pushed", "to")


@command(*CACHE, "recipes")
def pull(call: Call, names: Names = None) -> None:
    """Copy wheels and objects from the shared cache."""
    from gfxsmith.operations.cache import pull

    _show(call, pull(call.settings, names or (), call.output.event), "Pulled", "from")


@command(*CACHE)
def prune(
    call: Call,
    older_than: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Unused for this long, such as 30d.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Shrink to a size such as 20G, oldest first.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Everything, and uv's cache.")] = False,
    shared: Annotated[bool, typer.Option("--shared", help="In the shared cache.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List it, and delete nothing.")
    ] = False,
) -> None:
    """Delete cached files, by age or size."""
    from gfxsmith.cache.prune import PruneRule
    from gfxsmith.operations.cache import prune, usage_by_kind

    if not (older_than or max_size or everything):
        raise UsageError(
            "cache prune needs to be told what to delete",
            hint="give --older-than 30d, --max-size 20G or --all",
        )
    age_s = _parse_limit("--older-than", older_than, duration_s)
    rule = PruneRule(age_s, _parse_limit("--max-size", max_size, size_bytes), everything, dry_run)
    settings, emit = call.settings, call.output.event
    if shared and not (dry_run or settings.yes):
        count = len(prune(settings, replace(rule, dry_run=True), shared=True, emit=emit).removed)
        what = f"{_count(count, 'entry', 'entries')} of {redact(settings.cache or '')}"
        if count and not call.output.confirm(f"Delete {what}, for all who share it?"):
            raise UsageError(f"{what} would be deleted, for all who share it", hint="add --yes")
    pruned = prune(settings, rule, shared=shared, emit=emit)
    removed, freed = (
        usage_by_kind(pruned.removed),
        sum(entry.size_bytes for entry in pruned.removed),
    )
    done = f"{'Would free' if dry_run else 'Freed'} {_size(freed)}:"
    lines = [done, *_usage_lines(removed)] if removed else ["Nothing was deleted."]
    if pruned.spared:
        lines += [f"Kept {_count(len(pruned.spared), 'entry', 'entries')} in use right now."]
    document = {"removed": _json(removed), "freed_bytes": freed, "left_bytes": pruned.left_bytes}
    call.output.result(document | {"spared": len(pruned.spared), "dry_run": dry_run}, lines)


def _parse_limit(flag: str, text: str | None, reader: Callable[[str], Value]) -> Value | None:
    if text and text.strip().replace(".", "").isdecimal():  # 30 days must not become 30 seconds
        raise UsageError(f"{flag} {text} has no unit", hint="write it as 30d, 12h, 20G or 500M")
    try:
        return reader(text) if text else None
    except ValueError as error:
        raise UsageError(f"{flag} cannot be {text!r}", hint=str(error)) from error


def _show(call: Call, moved: "CacheTransfer", verb: str, direction: str) -> None:
    what = f"{_count(len(moved.wheels), 'wheel')} and {_count(moved.objects, 'object')}"
    lines = [f"{verb} {what} {direction} {moved.url}", *(f"  {name}" for name in moved.wheels)]
    call.output.result(asdict(moved), lines)


def _usage_lines(amounts: Mapping[str, "CacheUsage"]) -> Iterator[str]:
    rows = [
        (kind, f"{each.entries:>5}", f"{_size(each.size_bytes):>7}", meaning)
        for kind, meaning in _KINDS.items()
        if (each := amounts.get(kind))
    ]
    return table(rows) if rows else iter(["  It is empty."])


def _json(amounts: Mapping[str, "CacheUsage"]) -> dict[str, object]:
    return {kind: asdict(amount) for kind, amount in amounts.items()}


@command(*CACHE)
def kernel(
    call: Call,
    archive: Annotated[Path, typer.Argument(help="The archive of kernels in an installed wheel.")],
    name: Annotated[str, typer.Argument(help="The kernel.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where its library goes.")],
) -> None:
    """Compile one kernel. A wheel runs this at the kernel's first use."""
    from gfxsmith.operations.first_use import compile_kernel

    places = (archive.absolute(), name, out.absolute())
    library = compile_kernel(call.settings, *places, call.output.event)
    call.output.result({"library": library}, [str(library)], verbatim=True)


def _size(count: int | None) -> str:
    return (
        "" if count is None else f"{-(-count // 1024)} kB" if count < 2**20 else format_size(count)
    )


def _count(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or f'{one}s'}"


SUBCOMMANDS = {
    "info": info,
    "key": key,
    "push": push,
    "pull": pull,
    "prune": prune,
    "kernel": kernel,
}
