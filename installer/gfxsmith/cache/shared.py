"""A shared cache whose trouble is one warning, and never the end of a job."""

import glob
import json
import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from gfxsmith.cache.manifest import DIGEST, MANIFEST
from gfxsmith.cache.stores.base import Denied, Item, Store
from gfxsmith.cache.stores.choose import needs_network, open_store
from gfxsmith.config.settings import Settings
from gfxsmith.errors import FetchError
from gfxsmith.events import Caution, Sink
from gfxsmith.files import file_digest
from gfxsmith.redact import redact

Answer = TypeVar("Answer")
# All that gfxsmith writes is below this name, which also is the format's version.
ROOT = "gfxsmith-v1"
INDEX = "index.json"
# After trouble the store is left alone for so long. A build of hours then tries it again.
PAUSE_S = 300
# A request gets this long, and a second more for each so many bytes. Then the store counts as down.
PATIENCE_S = 90.0
SLOWEST_BYTES_PER_S = 20_000
# What a request still gets at the time limit: little to read, and a minute to save its work.
_LAST_READ_S, _LAST_WRITE_S = 3.0, 60.0


class Shared:
    """While the store is down it seems empty, and takes nothing.

    A `strict` one raises instead, for the commands whose only job is the store.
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
        self._reads_from = self._writes_from = 0.0
        self._warned = threading.Lock()
        self._listing = threading.Lock()
        self._listed: dict[str, dict[str, str]] = {}

    @property
    def readable(self) -> bool:
        return time.monotonic() >= self._reads_from

    @property
    def writable(self) -> bool:
        return not self._read_only and time.monotonic() >= self._writes_from

    def read(self, name: str) -> bytes | None:
        return self._reading(lambda: self._store.read(f"{ROOT}/{name}"))

    def fetch(self, name: str, sha256: str, path: Path, *, title: str = "") -> bool:
        """Download a file that a manifest promises. With False, `path` is not made."""
        path.parent.mkdir(parents=True, exist_ok=True)
        found = self._reading(lambda: self._store.download(f"{ROOT}/{name}", path, title), path)
        if found and file_digest(path) == sha256:
            return True
        path.unlink(missing_ok=True)
        if self.readable:
            self.damaged(title or "an object")
        return False

    def damaged(self, what: str) -> None:
        self._emit(Caution(f"{what} is damaged in the shared cache {self.url}, and is not used"))

    def write(self, name: str, content: bytes | Path) -> bool:
        sent = content if isinstance(content, Path) else None
        return self._writing(lambda: self._store.write(f"{ROOT}/{name}", content), sent)[0]

    def create(self, name: str, content: bytes) -> bool | None:
        """None if the store could not be asked."""
        return self._writing(lambda: self._store.create(f"{ROOT}/{name}", content))[1]

    def delete(self, name: str) -> None:
        """A server that has no DELETE is given an empty file."""

        def either() -> None:
            try:
                self._store.delete(f"{ROOT}/{name}")
            except Denied:
                self._store.write(f"{ROOT}/{name}", b"")

        self._writing(either)

    def files(self, folder: str) -> list[Item] | None:
        """With names from that folder. None if the store cannot tell."""
        items = self._reading(lambda: self._store.list(f"{ROOT}/{folder}"))
        start = len(f"{ROOT}/{folder}/")
        return items and [Item(i.name[start:], i.size_bytes, i.written_at) for i in items]

    def entries(self, folder: str) -> list[str]:
        """The names in a folder, from the store's own listing where it has one."""
        if (items := self.files(folder)) is None:
            return list(self.index(folder))
        whole = (item.name for item in items if item.name.endswith(f"/{MANIFEST}"))
        return sorted(filter(DIGEST.fullmatch, {name.partition("/")[0] for name in whole}))

    def index(self, folder: str) -> dict[str, str]:
        """A label for each entry, the newest last. It is a hint: entries may be gone or missing."""
        try:
            listed = json.loads(self.read(f"{folder}/{INDEX}") or b"{}")
        except (ValueError, RecursionError):
            return {}
        pairs = listed.items() if isinstance(listed, dict) else ()
        return {name: str(label) for name, label in pairs if DIGEST.fullmatch(name)}

    def enter(self, folder: str, name: str, label: str = "") -> None:
        """Add to an index. Two who write at once can lose a line, so each looks again."""
        with self._listing:
            ours = self._listed.setdefault(folder, {})
            ours[name] = label
            for _ in range(3):
                if (listed := self.index(folder)).keys() >= ours.keys():
                    return
                if not self.write(f"{folder}/{INDEX}", json.dumps(listed | ours).encode()):
                    return

    def strike(self, folder: str, names: Collection[str]) -> None:
        left = {name: label for name, label in self.index(folder).items() if name not in names}
        self.write(f"{folder}/{INDEX}", json.dumps(left).encode())

    def _reading(self, ask: Callable[[], Answer], file: Path | None = None) -> Answer | None:
        if not self.readable:
            return None
        try:
            try:
                return self._in_time(ask, file, _LAST_READ_S)
            except Denied:
                # A bucket that may not be listed says "forbidden" for what it lacks.
                index = partial(self._store.read, f"{ROOT}/wheels/{INDEX}")
                if self._in_time(index, None, _LAST_READ_S) is None:
                    raise
        except (FetchError, OSError) as error:
            self._reads_from = time.monotonic() + PAUSE_S
            self._trouble("read", error, "going on without it")
        return None

    def _writing(
        self, act: Callable[[], Answer], file: Path | None = None
    ) -> tuple[bool, Answer | None]:
        if self.writable:
            try:
                return True, self._in_time(act, file, _LAST_WRITE_S)
            except (FetchError, OSError) as error:
                self._trouble("written", error, "what is built here is not shared")
        return False, None

    def _in_time(self, work: Callable[[], Answer], file: Path | None, last_s: float) -> Answer:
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
                size_bytes = sum(p.stat().st_size for p in _parts(file))
            is_late = self._deadline is not None and now > max(self._deadline, start + last_s)
            if is_late or now - start > PATIENCE_S + size_bytes / SLOWEST_BYTES_PER_S:
                raise FetchError(f"a request had no end after {now - start:.0f} s")
        return answer.result()

    def _trouble(self, done: str, error: FetchError | OSError, outcome: str) -> None:
        if isinstance(error, FetchError):
            reason, hint = error.message, error.hint if isinstance(error, Denied) else ""
        else:
            reason, hint = error.strerror or str(error), "check its path, permissions and space"
        message = redact(f"the shared cache {self.url} cannot be {done}: {reason}")
        if self._strict:
            raise FetchError(message, hint=hint or "check --cache and the network") from error
        self._writes_from = time.monotonic() + PAUSE_S
        if self._warned.acquire(blocking=False):
            self._emit(Caution("; ".join(filter(None, [message, outcome, hint]))))


def _parts(file: Path | None) -> Iterable[Path]:
    return file.parent.glob(f"{glob.escape(file.name)}*") if file else ()


def open_shared(settings: Settings, emit: Sink, *, strict: bool = False) -> Shared | None:
    """None without --cache. Under --offline only a folder is used."""
    url = settings.cache
    if not url or (settings.offline and needs_network(url)):
        return None
    read_only, is_named = settings.cache_read_only, "cache" not in settings.from_project
    store = open_store(url, settings.environ, emit, must_exist=read_only, is_named=is_named)
    deadline = settings.limits.deadline
    return Shared(store, url, emit, read_only=read_only, strict=strict, deadline=deadline)
