"""The commands that change the system: their order, their text, and running them."""

import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence

from gfxsmith.base import proc
from gfxsmith.base.errors import InstallError
from gfxsmith.base.events import Note, Sink
from gfxsmith.base.http import Net
from gfxsmith.system import repositories
from gfxsmith.system.machine import Site, admin_environ, exists
from gfxsmith.system.needs import (
    Need,
    NeedStatus,
    PackageSource,
    SearchPaths,
    SigningKey,
    SystemCommand,
    SystemFix,
    prerequisite_need,
)

Mirrored = Callable[[str], str]
_AS_ROOT = 'as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }'


def fix_for(needs: Sequence[Need], site: Site, places: SearchPaths, *, script: bool) -> SystemFix:
    """Order the commands that meet the needs. A `script` also needs curl, to download keys."""
    sources = list(dict.fromkeys(source for need in needs for source in need.sources))
    packages = [package for need in needs for package in need.packages]
    commands: list[SystemCommand] = []
    if sources:
        tools = ("gpg", "ca-certificates", *["curl"] * script)
        first = [name for tool in tools for name in prerequisite_need(tool, site, places).packages]
        commands += [*_install(first, site), *_add(sources, site)]
    commands += _install(packages, site, refreshed=bool(sources))
    commands += [command for need in needs for command in need.commands]
    return SystemFix(site.machine, tuple(needs), tuple(commands))


def _install(
    packages: Sequence[str], site: Site, *, refreshed: bool = False
) -> Iterator[SystemCommand]:
    if not packages:
        return
    manager, enable = site.manager, site.distribution.enable
    if manager.always_refresh and not refreshed:
        yield SystemCommand(manager.refresh)
    own = enable.get(site.machine.ids[0], enable.get("any"))
    flags = [f"--setopt={own}.enabled=1"] if own else []
    yield SystemCommand((*manager.install, *flags, *dict.fromkeys(packages)), advice=manager.advice)


def _add(sources: Sequence[PackageSource], site: Site) -> Iterator[SystemCommand]:
    """A repository that cannot be read is removed again, or every later update would fail."""
    for key in dict.fromkeys(source.key for source in sources):
        yield from repositories.key_commands(key, site)
    files = [command for source in sources for command in repositories.file_commands(source, site)]
    yield from files
    paths = (command.argv[-1] for command in files)
    new = [path for path in paths if not exists(site.root / path.lstrip("/"))]
    yield SystemCommand(
        site.manager.refresh,
        undo=("rm", "-f", *new) if new else (),
        advice="a repository cannot be read, or is not signed by the key that was checked",
    )


def apply(fix: SystemFix, net: Net, environ: Mapping[str, str], emit: Sink) -> None:
    """Run the commands as root. The caller must have the user's consent."""
    assert not fix.machine.recorded
    env = admin_environ(environ)
    sudo = () if fix.machine.is_root else ("sudo",)
    if sudo and not shutil.which("sudo", path=env["PATH"]):
        raise InstallError(
            "these commands need root, and sudo is not installed",
            hint="have root run what gfxsmith system --script prints",
        )
    keys: dict[SigningKey, str] = {}
    for command in fix.commands:
        if command.key and not keys:  # all of them before the first is trusted; gpg is there now
            wanted = (each.key for each in fix.commands if each.key)
            keys = {key: repositories.checked_key(key, net, env) for key in wanted}
        argv = (*sudo, *command.argv)
        emit(Note(f"$ {shlex.join(argv)}"))
        given = keys[command.key] if command.key else command.text
        if status := proc.run_attended(argv, env=env, stdin=given.encode()):
            message = f"{shlex.join(argv)} failed with status {status}"
            if command.undo and not proc.run_attended((*sudo, *command.undo), env=env):
                message += "; the new repositories were removed again"
            again = "its own messages are above; it is safe to run gfxsmith again"
            raise InstallError(message, hint="; ".join(filter(None, [command.advice, again])))


_CHECKED_KEY = f"""\
# checked_key URL FINGERPRINTS: prints the key, if every primary key in it has one of them.
checked_key() (
    home=$(mktemp -d)
    trap 'rm -rf "$home"' EXIT
    gpg_() {{ gpg --homedir "$home" {shlex.join(repositories.QUIETLY)} "$@"; }}
    curl -fsSL -o "$home/served" --url "$1" || exit
    gpg_ --output "$home/clean" {shlex.join(repositories.REWRITE)} "$home/served" || true
    found=$(gpg_ {shlex.join(repositories.SHOW)} "$home/clean" |
        sed -n '/^pub:/{{n;s/^fpr::*//;s/:.*//;p;}}')
    for each in ${{found:-none}}; do
        case " $2 " in
        *" $each "*) ;;
        *) echo "error: $1 has the fingerprint $each, where $2 is expected" >&2; exit 4 ;;
        esac
    done
    cat "$home/clean"
)"""


def format_commands(fix: SystemFix, mirrored: Mirrored) -> Iterator[str]:
    """Format the commands as they will be run."""
    sudo = "" if fix.machine.is_root else "sudo "
    for command in fix.commands:
        if key := command.key:
            yield f"# KEY is {repositories.without_credentials(mirrored(key.url))},"
            yield f"# and is refused unless its fingerprint is {' or '.join(key.fingerprints)}"
            yield f"{sudo}{shlex.join(command.argv)} <KEY"
        else:
            yield from _lines(command, sudo, stop="false")


def script(fix: SystemFix, mirrored: Mirrored) -> str:
    """Format the commands as a shell script for an administrator."""
    lines = ["#!/bin/sh", _comment(f"From gfxsmith, for {fix.machine.name}.")]
    lines += [_comment(f"{need.name} ({need.status}): {need.detail}") for need in fix.needs]
    lines += ["set -eu", "", _AS_ROOT]
    if any(command.key for command in fix.commands):
        lines += ["", _CHECKED_KEY]
    # One block with no input: piped into sh, the rest would otherwise be read by apt.
    lines += ["", "{"]
    for command in fix.commands:
        if key := command.key:
            url = repositories.without_credentials(mirrored(key.url))
            lines.append(f"key=$(checked_key {shlex.join([url, ' '.join(key.fingerprints)])})")
            lines.append(f"printf '%s\\n' \"$key\" | as_root {shlex.join(command.argv)}")
        else:
            lines += _lines(command, "as_root ", stop="exit 5")
    messages = [*(f"to fix by hand: {n}" for n in fix.having(NeedStatus.BLOCKED)), *fix.reminders]
    messages = messages or ["done" if fix.having(NeedStatus.MISSING) else "nothing to do"]
    lines += [shlex.join(["printf", "%s\\n", text]) for text in messages]
    return "\n".join([*lines, "} </dev/null"])


def _lines(command: SystemCommand, sudo: str, *, stop: str) -> list[str]:
    line = sudo + shlex.join(command.argv)
    if command.undo:
        return [f"{line} ||", f"    {{ {sudo}{shlex.join(command.undo)}; {stop}; }}"]
    return [f"{line} <<'END'", *command.text.splitlines(), "END"] if command.text else [line]


def _comment(text: str) -> str:
    return "# " + " ".join(text.split())
