"""The stores behind a shared cache: their protocol, a directory and a web server."""

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gfxsmith.base.errors import FetchError
from gfxsmith.base.events import Sink
from gfxsmith.base.files import publishing
from gfxsmith.base.http import HttpError, Net

# A store that is down must cost seconds. These hold for each request.
TIMEOUT_S = 10.0
ATTEMPTS = 2
# NFS gives the second for a file that another machine has just replaced.
_ABSENT = (errno.ENOENT, errno.ESTALE)
SETTLE_S = 0.3
_DENIED = (401, 403, 405, 501)


class Denied(FetchError):
    """The store is reachable, but refuses the operation."""


@dataclass(frozen=True, slots=True)
class Item:
    """A file in a store. `written_at` is a Unix time."""

    name: str
    size_bytes: int
    written_at: float


class Store(Protocol):
    """Files under names with slashes. Each is written atomically.

    A failure raises FetchError or OSError. A missing file is not a failure.
    """

    def read(self, name: str) -> bytes | None: ...

    def download(self, name: str, path: Path, title: str) -> bool:
        """Write the file to `path`, which does not exist yet. False if there is none."""

    def write(self, name: str, content: bytes | Path) -> None: ...

    def create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists. Of several concurrent callers, one gets True."""

    def delete(self, name: str) -> None: ...

    def list(self, directory: str) -> list[Item] | None:
        """List all files below a directory, or return None if the store cannot list."""


# A store in a directory. It takes no file lock, since NFS and Lustre may have none.


class DirectoryStore:
    """A store in a directory. `must_exist` is for readers, to whom a missing one is an error."""

    def __init__(self, root: Path, *, must_exist: bool = False) -> None:
        self._root = root
        self._must_exist = must_exist

    def read(self, name: str) -> bytes | None:
        try:
            return (self._root / name).read_bytes()
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
        self._require_root()
        return None

    def download(self, name: str, path: Path, title: str) -> bool:
        try:
            shutil.copyfile(self._root / name, path)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            return False
        with suppress(OSError):
            os.utime(self._root / name)  # so that what is in use is the last to be pruned
        return True

    def write(self, name: str, content: bytes | Path) -> None:
        with publishing(self._make_parents(name)) as pending:
            if isinstance(content, Path):
                shutil.copyfile(content, pending)
            else:
                pending.write_bytes(content)
            _inherit_permissions(pending, 0o664)

    def create(self, name: str, content: bytes) -> bool:
        path = self._make_parents(name)
        pending = path.with_name(f".pending-{os.urandom(16).hex()}")
        try:
            pending.write_bytes(content)
            _inherit_permissions(pending, 0o664)
            os.link(pending, path)  # atomic on NFS too, and it never shows half a file
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            if path.exists():  # SMB and FUSE mounts may have no links
                return False
            pending.replace(path)
        finally:
            pending.unlink(missing_ok=True)
        return True

    def delete(self, name: str) -> None:
        path = self._root / name
        path.unlink(missing_ok=True)
        if not name.endswith("claim"):  # whoever waits for a claim is about to write beside it
            with suppress(OSError):
                path.parent.rmdir()

    def list(self, directory: str) -> list[Item]:
        self._require_root()
        items = []
        for path in (self._root / directory).rglob("*"):
            with suppress(FileNotFoundError):
                if not path.is_dir():
                    facts, name = path.lstat(), path.relative_to(self._root).as_posix()
                    items.append(Item(name, facts.st_size, facts.st_mtime))
        return items

    def _require_root(self) -> None:
        if self._must_exist:
            self._root.stat()

    def _make_parents(self, name: str) -> Path:
        directory = self._root
        directory.mkdir(parents=True, exist_ok=True)
        for part in Path(name).parent.parts:
            directory /= part
            with suppress(FileExistsError):
                directory.mkdir()
                _inherit_permissions(directory, 0o2775)
        return self._root / name


def _inherit_permissions(path: Path, most: int) -> None:
    """Add its directory's permissions, so that a group can share the store with any umask."""
    with suppress(OSError):
        path.chmod(path.stat().st_mode & 0o7777 | path.parent.stat().st_mode & most)


class HttpStore:
    """A store on a web server."""

    def __init__(
        self, url: str, token: str | None, emit: Sink, timeout_s: float = TIMEOUT_S
    ) -> None:
        """With no `token`, the URL's login or netrc is used. With an empty one, nothing is."""
        self._url = url.rstrip("/")
        # Manifests and claims change, and a proxy on the way must not answer from memory.
        self._headers = {"Cache-Control": "no-cache"}
        self._headers |= {} if token is None else {"Authorization": token and f"Bearer {token}"}
        self._net = Net(timeout_s=timeout_s, attempts=ATTEMPTS, backoff_s=0.05)
        self._progress_net = Net(timeout_s=timeout_s, attempts=ATTEMPTS, backoff_s=0.05, emit=emit)
        # A server may say nothing for long while it stores a large file.
        self._upload_net = Net(timeout_s=3 * timeout_s, attempts=ATTEMPTS, backoff_s=0.05)

    def read(self, name: str) -> bytes | None:
        with _unless(404):
            return self._net.get(f"{self._url}/{name}", headers=self._headers)[0]
        return None

    def download(self, name: str, path: Path, title: str) -> bool:
        net = self._progress_net if title else self._net
        with _unless(404):
            net.transfer(f"{self._url}/{name}", path, name=title, headers=self._headers)
            return True
        return False

    def write(self, name: str, content: bytes | Path) -> None:
        with _unless():
            if isinstance(content, bytes):
                self._net.send("PUT", f"{self._url}/{name}", content, headers=self._headers)
            else:
                with content.open("rb") as stream:
                    self._upload_net.send(
                        "PUT", f"{self._url}/{name}", stream, headers=self._headers
                    )

    def create(self, name: str, content: bytes) -> bool:
        """Write it unless it exists. Where If-None-Match is ignored, the last writer wins."""
        if self.read(name) is not None:
            return False
        with _unless(412):
            headers = self._headers | {"If-None-Match": "*"}
            self._net.send("PUT", f"{self._url}/{name}", content, headers=headers)
            time.sleep(SETTLE_S)
            return self.read(name) in (content, None)
        return False

    def delete(self, name: str) -> None:
        with _unless(404):
            self._net.send("DELETE", f"{self._url}/{name}", b"", headers=self._headers)

    def list(self, directory: str) -> None:
        return None


@contextmanager
def _unless(expected: int | None = None) -> Iterator[None]:
    try:
        yield
    except HttpError as error:
        if error.status in _DENIED:
            hint = "give credentials in GFXSMITH_CACHE_TOKEN or ~/.netrc"
            raise Denied(f"it answered HTTP {error.status}", hint=hint) from error
        if error.status != expected:
            raise
