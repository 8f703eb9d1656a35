"""Package repositories: their URLs for this machine, the files that add them, and their keys."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gfxsmith.base import proc
from gfxsmith.base.errors import FetchError, UsageError
from gfxsmith.base.files import read_text_or_empty
from gfxsmith.base.http import Net
from gfxsmith.base.urls import redact_query, without_login
from gfxsmith.system.facts import SYSTEM_FILE
from gfxsmith.system.machine import Site, Unpublished, for_manager
from gfxsmith.system.needs import PackageSource, SigningKey, SystemCommand

OURS = "gfxsmith-"
_PLAIN = re.compile(r"[!-~]*")
_FILE_NAME = re.compile(r"\w[\w.-]*")
# Only a primary key counts: anyone can attach another's key to their own as a subkey.
_PRIMARY = re.compile(r"^pub:.*\nfpr:+(\w+):", re.MULTILINE)
REWRITE = ("--armor", "--import-options", "import-export", "--import")
SHOW = ("--with-colons", "--show-keys")
QUIETLY = ("--batch", "--quiet", "--no-autostart")


def sources_for(names: Iterable[str], site: Site, **words: str) -> tuple[PackageSource, ...]:
    """Resolve the named repositories, and those that the distribution needs beside them.

    Any that the user has added are left out: apt rejects one URL under two keys.
    """
    sources = []
    for name in (*site.distribution.repositories, *names):
        try:
            row = site.facts.repositories[name]
            key_name = site.fill(row.key)
            key = site.facts.signing_keys[key_name]
        except KeyError as error:
            message = f"{SYSTEM_FILE} names the repository or key {error}, and does not define it"
            raise UsageError(message, hint="add its table there") from error
        if not (url := for_manager(site.machine.manager, row.url)):
            raise Unpublished
        source = PackageSource(
            name=site.fill(name, **words),
            url=without_credentials(mirrored(site.fill(url, **words), site)),
            suite=site.fill(row.suite),
            key=SigningKey(key_name, key.url, key.fingerprints),
            prefer=row.prefer,
        )
        _reject_unsafe_text(source, site)
        files = _users_files(site)
        if not any(_adds(file, source.url) or file.match(row.unless or "/") for file in files):
            sources.append(source)
    return tuple(sources)


def mirrored(url: str, site: Site) -> str:
    return Net(mirrors=site.mirrors).mirrored(url)


def without_credentials(url: str) -> str:
    """Strip credentials: everyone can read a repository's file, and a script gets passed on."""
    return redact_query(without_login(url))


def key_commands(key: SigningKey, site: Site) -> Iterator[SystemCommand]:
    yield SystemCommand(_write(_key_path(key, site)), key=key)
    if site.machine.manager != "apt":
        yield SystemCommand(("rpm", "--import", _key_path(key, site)))


def file_commands(source: PackageSource, site: Site) -> Iterator[SystemCommand]:
    name, key = OURS + source.name, _key_path(source.key, site)
    if site.machine.manager != "apt":
        lines = [f"[{name}]", f"name={source.name}", f"baseurl={source.url}", "enabled=1"]
        lines += ["gpgcheck=1", f"gpgkey=file://{key}"] + ["priority=50"] * bool(source.prefer)
        yield _file(f"{site.manager.sources}/{name}.repo", lines)
        return
    lines = ["Types: deb", f"URIs: {source.url}", f"Suites: {source.suite}", "Components: main"]
    lines += ["Architectures: amd64", f"Signed-By: {key}"]
    yield _file(f"{site.manager.sources}/{name}.sources", lines)
    if source.prefer:
        lines = ["Package: *", f"Pin: release o={source.prefer}", "Pin-Priority: 600"]
        yield _file(f"/etc/apt/preferences.d/{name}.pref", lines)


def _file(path: str, lines: Iterable[str]) -> SystemCommand:
    return SystemCommand(_write(path), text="".join(f"{line}\n" for line in lines))


def _write(path: str) -> tuple[str, ...]:
    return ("install", "-D", "-m", "644", "/dev/stdin", path)


def _key_path(key: SigningKey, site: Site) -> str:
    return f"{site.manager.key_folder}/{OURS}{key.name}.asc"


def _users_files(site: Site) -> list[Path]:
    directory = site.root / site.manager.sources.lstrip("/")
    files = [*directory.glob("*"), *directory.parent.glob("sources.list")]
    read = (file for file in files if file.suffix in (".list", ".sources", ".repo"))
    return [file for file in read if not file.name.startswith(OURS)]


def _adds(file: Path, url: str) -> bool:
    naming = re.compile(rf"^[^#\n]*{re.escape(url)}/?(\s|$)", re.MULTILINE)
    turned_off = re.compile(r"^enabled *[:=] *(0|no|false)", re.MULTILINE | re.IGNORECASE)
    entries = re.split(
        r"\n(?=\[)" if file.suffix == ".repo" else r"\n\s*\n", read_text_or_empty(file)
    )
    return any(naming.search(entry) and not turned_off.search(entry) for entry in entries)


def _reject_unsafe_text(source: PackageSource, site: Site) -> None:
    """A space or a line break would add a setting of its own to a file that root acts on."""
    unsafe = [name for name in (source.name, source.key.name) if not _FILE_NAME.fullmatch(name)]
    texts = (source.url, source.suite, mirrored(source.key.url, site))
    if unsafe := unsafe + [text for text in texts if not _PLAIN.fullmatch(text)]:
        raise UsageError(
            f"{unsafe[0]!r} cannot be part of a package repository's file",
            hint=f"fix it under [mirrors] or in {SYSTEM_FILE}; write a space in a URL as %20",
        )


def checked_key(key: SigningKey, net: Net, env: Mapping[str, str]) -> str:
    """Download a signing key, and verify its fingerprint.

    Return it as gpg exports it again, so that what is installed is just what was checked.
    """
    with tempfile.TemporaryDirectory() as home:
        served, clean = Path(home, "served"), Path(home, "clean")
        served.write_bytes(net.get(key.url)[0])
        gpg = ["gpg", "--homedir", home, *QUIETLY]
        proc.run([*gpg, "--output", clean, *REWRITE, served], env=env, timeout_s=60)
        found = _PRIMARY.findall(proc.run([*gpg, *SHOW, clean], env=env, timeout_s=60).stdout)
        if found and set(found) <= set(key.fingerprints):
            return clean.read_text()
    problem = (
        f"has the fingerprint {' and '.join(found)}" if found else "is not a key that gpg can read"
    )
    raise FetchError(
        f"{net.mirrored(key.url)} {problem}, where {' or '.join(key.fingerprints)} is expected; "
        "it was not trusted, and no repository was added",
        hint=f"check the mirror or proxy; if the publisher has announced a new key, put it under "
        f"[keys.{key.name}] in a {SYSTEM_FILE} of your own, and name its directory with --recipes",
    )
