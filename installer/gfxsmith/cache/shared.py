"""The shared cache: its wheels, its build claims, and opening its store from a URL.

A failure of the store gives one warning, and never fails a job.
"""

import glob
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

import psutil

from gfxsmith.base.errors import FetchError, TimeLimitReached, UsageError
from gfxsmith.base.events import Sink, Started, WarningEvent
from gfxsmith.base.filelocks import heartbeat
from gfxsmith.base.files import file_digest
from gfxsmith.base.http import is_secure
from gfxsmith.base.urls import redact
from gfxsmith.cache.manifest import DIGEST, MANIFEST, WheelManifest
from gfxsmith.cache.store import Denied, DirectoryStore, HttpStore, Item, Store

Answer = TypeVar("Answer")
# All that gfxsmith writes is below this name, which also is the format's version.
ROOT = "gfxsmith-v1"
INDEX = "index.json"
# After a failure the store is not used for this long. A build of hours then tries it again.
PAUSE_S = 300
# A request gets this long, and a second more for each so many bytes. Then the store counts as down.
PATIENCE_S = 90.0
SLOWEST_BYTES_PER_S = 20_000
# What a request still gets at the time limit: little to read, and a minute to save its work.
_LAST_READ_S, _LAST_WRITE_S = 3.0, 60.0
WHEELS_DIR = "wheels"
_MAX_COMPARED = 12
BEAT_S = 10.0
# NFS may show an old file for a minute.
SILENCE_S = 90.0
SETTLE_S = 0.5
LONGEST_POLL_S = 5.0
TOKEN_VARIABLE = "GFXSMITH_CACHE_TOKEN"
_FORMS = "give a directory, https://HOST/PATH or s3://BUCKET/PREFIX"


class SharedCache:
    """A store with timeouts, whose failures become warnings.

    While the store is down it appears empty, and writes are dropped. A `strict` one raises instead,
    for the commands whose only job is the store.
    """

    def __init__(
        self,
        store: Store,
        url: str,
        emit: Sink,
        *,
        read_only: bool = False,
        strict: bool = False,
        deadline: float | None = None,
    ) -> None:
        self._deadline = deadline
        self.url = redact(url)
        self._store = store
        self._emit = emit
        self._read_only = read_only
        self._strict = strict
        self._reads_resume_at = self._writes_resume_at = 0.0
        self._warned = threading.Lock()
        self._listing = threading.Lock()
        self._listed: dict[str, dict[str, str]] = {}

    @property
    def readable(self) -> bool:
        return time.monotonic() >= self._reads_resume_at

    @property
    def writable(self) -> bool:
        return not self._read_only and time.monotonic() >= self._writes_resume_at

    def read(self, name: str) -> bytes | None:
        return self._reading(lambda: self._store.read(f"{ROOT}/{name}"))

    def fetch(self, name: str, sha256: str, path: Path, *, title: str = "") -> bool:
        """Download a file and verify its hash. On failure, return False and leave no file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        found = self._reading(lambda: self._store.download(f"{ROOT}/{name}", path, title), path)
        if found and file_digest(path) == sha256:
            return True
        path.unlink(missing_ok=True)
        if self.readable:
            self.damaged(title or "an object")
        return False

    def damaged(self, what: str) -> None:
        """Warn that an entry is damaged."""
        self._emit(
            WarningEvent(f"{what} is damaged in the shared cache {self.url}, and is not used")
        )

    def write(self, name: str, content: bytes | Path) -> bool:
        """Upload a file, and tell whether that succeeded."""
        sent = content if isinstance(content, Path) else None
        return self._writing(lambda: self._store.write(f"{ROOT}/{name}", content), sent)[0]

    def create(self, name: str, content: bytes) -> bool | None:
        """Write a file unless it exists. Return None if the store is not available."""
        return self._writing(lambda: self._store.create(f"{ROOT}/{name}", content))[1]

    def delete(self, name: str) -> None:
        """Delete a file. A server that has no DELETE is given an empty file."""

        def either() -> None:
            try:
                self._store.delete(f"{ROOT}/{name}")
            except Denied:
                self._store.write(f"{ROOT}/{name}", b"")

        self._writing(either)

    def files(self, directory: str) -> list[Item] | None:
        """List the files below a directory by relative name, or None if the store cannot list."""
        items = self._reading(lambda: self._store.list(f"{ROOT}/{directory}"))
        start = len(f"{ROOT}/{directory}/")
        return items and [Item(i.name[start:], i.size_bytes, i.written_at) for i in items]

    def entries(self, directory: str) -> list[str]:
        """List the names in a directory, from the store's own listing where it has one."""
        if (items := self.files(directory)) is None:
            return list(self.index(directory))
        whole = (item.name for item in items if item.name.endswith(f"/{MANIFEST}"))
        return sorted(filter(DIGEST.fullmatch, {name.partition("/")[0] for name in whole}))

    def index(self, directory: str) -> dict[str, str]:
        """Read a directory's index: a label for each entry, the newest last.

        It is a hint: entries may be gone or missing.
        """
        try:
            listed = json.loads(self.read(f"{directory}/{INDEX}") or b"{}")
        except (ValueError, RecursionError):
            return {}
        pairs = listed.items() if isinstance(listed, dict) else ()
        return {name: str(label) for name, label in pairs if DIGEST.fullmatch(name)}

    def enter(self, directory: str, name: str, label: str = "") -> None:
        """Add an entry to an index. Concurrent writers can lose a line, so each checks again."""
        with self._listing:
            ours = self._listed.setdefault(directory, {})
            ours[name] = label
            for _ in range(3):
                if (listed := self.index(directory)).keys() >= ours.keys():
                    return
                if not self.write(f"{directory}/{INDEX}", json.dumps(listed | ours).encode()):
                    return

    def strike(self, directory: str, names: Collection[str]) -> None:
        """Remove entries from an index."""
        left = {name: label for name, label in self.index(directory).items() if name not in names}
        self.write(f"{directory}/{INDEX}", json.dumps(left).encode())

    def _reading(self, ask: Callable[[], Answer], file: Path | None = None) -> Answer | None:
        if not self.readable:
            return None
        try:
            try:
                return self._with_timeout(ask, file, _LAST_READ_S)
            except Denied:
                # A bucket that may not be listed says "forbidden" for what it lacks.
                index = partial(self._store.read, f"{ROOT}/wheels/{INDEX}")
                if self._with_timeout(index, None, _LAST_READ_S) is None:
                    raise
        except (FetchError, OSError) as error:
            self._reads_resume_at = time.monotonic() + PAUSE_S
            self._report_failure("read", error, "continuing without it")
        return None

    def _writing(
        self, act: Callable[[], Answer], file: Path | None = None
    ) -> tuple[bool, Answer | None]:
        if self.writable:
            try:
                return True, self._with_timeout(act, file, _LAST_WRITE_S)
            except (FetchError, OSError) as error:
                self._report_failure("written", error, "what is built here is not shared")
        return False, None

    def _with_timeout(self, work: Callable[[], Answer], file: Path | None, last_s: float) -> Answer:
        """Wait for a request, which runs in a thread since a trickle or a dead mount has no end."""
        answer: Future[Answer] = Future()

        def run() -> None:
            try:
                answer.set_result(work())
            except BaseException as error:
                answer.set_exception(error)

        start = time.monotonic()
        threading.Thread(target=run, daemon=True).start()
        while not wait([answer], timeout=0.2).done:
            now, size_bytes = time.monotonic(), 0
            with suppress(OSError):  # S3's download has a longer name until it is whole
                size_bytes = sum(p.stat().st_size for p in _partial_files(file))
            is_late = self._deadline is not None and now > max(self._deadline, start + last_s)
            if is_late or now - start > PATIENCE_S + size_bytes / SLOWEST_BYTES_PER_S:
                raise FetchError(f"a request timed out after {now - start:.0f} s")
        return answer.result()

    def _report_failure(self, done: str, error: FetchError | OSError, outcome: str) -> None:
        if isinstance(error, FetchError):
            reason, hint = error.message, error.hint if isinstance(error, Denied) else ""
        else:
            reason, hint = error.strerror or str(error), "check its path, permissions and space"
        message = redact(f"the shared cache {self.url} cannot be {done}: {reason}")
        if self._strict:
            raise FetchError(message, hint=hint or "check --cache and the network") from error
        self._writes_resume_at = time.monotonic() + PAUSE_S
        if self._warned.acquire(blocking=False):
            self._emit(WarningEvent("; ".join(filter(None, [message, outcome, hint]))))


def _partial_files(file: Path | None) -> Iterable[Path]:
    return file.parent.glob(f"{glob.escape(file.name)}*") if file else ()


# Wheels in a shared cache: `wheels/KEY/` holds `SHA256.whl`, `SHA256.json` and `manifest.json`.
#
# Two builds of one key may differ, and a lock pins one of them, so none ever replaces another.
# `manifest.json` names the default build, used when none is pinned. It is written last.


class SharedWheels:
    """The wheels in a shared cache."""

    def __init__(self, shared: SharedCache) -> None:
        self._shared = shared
        self._damaged: set[bytes] = set()  # manifests, so that each is followed only once

    def manifest(self, key: str, sha256: str | None = None) -> WheelManifest | None:
        """Read the manifest of a key's default build, or of the build with that `sha256`."""
        data = self._shared.read(f"{WHEELS_DIR}/{key}/{f'{sha256}.json' if sha256 else MANIFEST}")
        if not data or data in self._damaged:
            return None
        manifest = WheelManifest.parse(data)
        if manifest and sha256 in (None, manifest.sha256):
            return None if manifest.encoded() in self._damaged else manifest
        self._damaged.add(data)
        self._shared.damaged(f"the wheel {key[:12]}")
        return None

    def fetch(self, key: str, manifest: WheelManifest, directory: Path) -> bool:
        name, path = f"{WHEELS_DIR}/{key}/{manifest.sha256}.whl", directory / manifest.wheel
        if self._shared.fetch(name, manifest.sha256, path, title=manifest.wheel):
            return True
        self._damaged.add(manifest.encoded())
        return False

    def publish(self, key: str, manifest: WheelManifest, wheel: Path, *, first: bool) -> bool:
        """Upload a wheel. With `first` it becomes the default build, even if there was one."""
        shared, stem = self._shared, f"{WHEELS_DIR}/{key}/{manifest.sha256}"
        if not (
            shared.write(f"{stem}.whl", wheel) and shared.write(f"{stem}.json", manifest.encoded())
        ):
            return False
        if first or not self.manifest(key):
            shared.write(f"{WHEELS_DIR}/{key}/{MANIFEST}", manifest.encoded())
        shared.enter(WHEELS_DIR, key, manifest.recipe)
        return True

    def withdraw(self, key: str, sha256: str) -> None:
        """Delete one build of a key."""
        usual = self.manifest(key)
        names = [MANIFEST] if usual and usual.sha256 == sha256 else []
        for name in (*names, f"{sha256}.json", f"{sha256}.whl"):
            self._shared.delete(f"{WHEELS_DIR}/{key}/{name}")

    def entries(self) -> Iterator[tuple[str, WheelManifest]]:
        for key in self._shared.entries(WHEELS_DIR):
            if manifest := self.manifest(key):
                yield key, manifest

    def latest_of(self, recipe: str) -> Iterator[WheelManifest]:
        """Yield the manifests of a recipe's most recent builds."""
        keys = [key for key, label in self._shared.index(WHEELS_DIR).items() if label == recipe]
        for key in keys[::-1][:_MAX_COMPARED]:
            if found := WheelManifest.parse(
                self._shared.read(f"{WHEELS_DIR}/{key}/{MANIFEST}") or b""
            ):
                yield found


# One machine builds a wheel, and the others that share its cache wait for it.
#
# A claim is a small file that its holder rewrites all the time. One that stops changing is taken
# over, so no lock and no common clock is needed. Should two hold it, a wheel is built twice.


@contextmanager
def claimed(
    shared: SharedCache,
    name: str,
    what: str,
    *,
    is_done: Callable[[], bool],
    deadline: float | None,
    emit: Sink,
) -> Iterator[None]:
    """Claim a build, so that other machines wait for it instead of repeating it.

    The block runs once the claim is ours, the work is done, or the store is not available.
    """
    me = {"host": socket.gethostname(), "pid": os.getpid(), "processes": _process_space()}

    def text() -> bytes:
        return json.dumps(me | {"beat": os.urandom(8).hex()}).encode()

    if not _acquire_claim(shared, name, text(), what, is_done, deadline, emit):
        yield
        return
    release = partial(shared.delete, name)
    with heartbeat(lambda: shared.write(name, text()), BEAT_S, cleanup=release, join=True):
        yield


def _acquire_claim(
    shared: SharedCache,
    name: str,
    mine: bytes,
    what: str,
    is_done: Callable[[], bool],
    deadline: float | None,
    emit: Sink,
) -> bool:
    seen, since, started = None, time.monotonic(), None
    while (created := shared.create(name, mine)) is False:
        if (held := shared.read(name)) != seen:
            seen, since = held, time.monotonic()
        holder = _holder(held)
        if holder and time.monotonic() - since < SILENCE_S:
            if started is None:
                started = time.monotonic()
                emit(Started("waiting", f"for {holder}, which builds the same {what}"))
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeLimitReached(
                    f"the time limit passed while {holder} built {what}",
                    hint="run the same command again",
                )
            time.sleep(min(0.1 + (time.monotonic() - started) / 10, LONGEST_POLL_S))
            if is_done():
                return False
        elif held is None:
            time.sleep(0.1)  # it was released just now
        elif shared.write(name, mine):
            time.sleep(SETTLE_S)  # of those who take it over at once, the last one has it
            if shared.read(name) == mine:
                return True
        if not holder and time.monotonic() - since > 6 * SETTLE_S:
            emit(WarningEvent(f"the shared cache {shared.url} loses files written to it"))
            return False
    return bool(created)


def _holder(claim: bytes | None) -> str | None:
    """Name a claim's holder, or None if it was released or its process is known to have ended."""
    with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError, psutil.Error):
        facts = json.loads(claim or b"")
        here = facts["processes"] and facts["processes"] == _process_space()
        if not here or psutil.Process(facts["pid"]).status() != psutil.STATUS_ZOMBIE:
            return f"process {facts['pid']} on {facts['host']}"
    return None


def _process_space() -> str:
    """Identify this boot and pid namespace, since containers may share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return ""


def needs_network(url: str) -> bool:
    return "://" in url and not url.lower().startswith("file:")


def open_store(
    url: str,
    environ: Mapping[str, str],
    emit: Sink,
    *,
    must_exist: bool = False,
    is_named: bool = True,
) -> Store:
    """Make the store for a path or URL, without checking yet that it exists.

    One that the user has not named comes from a project's file, and gets no token.
    """
    if "://" not in url:
        return DirectoryStore(Path(url), must_exist=must_exist)
    try:
        parts = urlsplit(url)
        plain = parts.port != 0 and not (parts.query or parts.fragment)
    except ValueError:
        hint = f"{_FORMS}; escape a password, or keep it in ~/.netrc"
        raise UsageError("the shared cache's address is not a URL", hint=hint) from None
    match parts.scheme if plain else None:
        case "file" if parts.netloc in ("", "localhost"):
            return DirectoryStore(Path(unquote(parts.path)), must_exist=must_exist)
        case "http" | "https" if parts.hostname:
            return HttpStore(url, _token(url, environ, is_named, emit), emit)
        case "s3" if parts.hostname and "@" not in parts.netloc:
            return _s3(url, environ, emit)
    raise UsageError(f"{redact(url)} is not a valid shared cache address", hint=_FORMS)


def _token(url: str, environ: Mapping[str, str], is_named: bool, emit: Sink) -> str | None:
    token = environ.get(TOKEN_VARIABLE, "").strip()
    # A header that is refused would be quoted, token and all.
    if not (token.isascii() and token.isprintable()):
        raise UsageError(
            f"{TOKEN_VARIABLE} has invalid characters", hint="set it to the token alone"
        )
    if token and not (is_named and is_secure(url)):
        fix = "name it with --cache or GFXSMITH_CACHE" if is_secure(url) else "use https"
        emit(WarningEvent(f"{TOKEN_VARIABLE} is not sent to the shared cache {redact(url)}: {fix}"))
        token = ""
    return token or (None if is_named or is_secure(url) or urlsplit(url).username else "")


def _s3(url: str, environ: Mapping[str, str], emit: Sink) -> Store:
    try:
        from gfxsmith.cache.s3 import S3Store
    except ModuleNotFoundError as error:
        raise UsageError(
            f"a cache in S3 needs {error.name}, which is not installed",
            hint='install gfxsmith with its extra: "gfxsmith[s3]"',
        ) from error
    return S3Store(url, environ, emit)
