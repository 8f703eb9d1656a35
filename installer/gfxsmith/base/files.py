"""File helpers: reading users' text, atomic writes by rename, deletion and digests."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import webencodings

from gfxsmith.base.errors import UsageError

SCRIPTS_DIR = Path(__file__).parents[1] / "scripts"
MAX_TEXT_BYTES = 16 * 2**20
MAX_RECIPE_FILES = 200_000


def decode(data: bytes) -> str:
    """Decode text as UTF-8, or as its byte order mark says, with Unix line ends."""
    text: str = webencodings.decode(data, "utf-8")[0]
    return text.replace("\r\n", "\n")


def read_text(path: Path, *, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a file that a person wrote or saved."""
    try:
        with path.open("rb") as stream:
            data = stream.read(limit_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", hint="check the path") from error
    if len(data) > limit_bytes:
        raise UsageError(
            f"{path} is larger than the limit of {limit_bytes // 2**10} KiB",
            hint="check that this is the file you meant",
        )
    return decode(data)


def read_text_or_empty(path: Path) -> str:
    """Read a text file, or return "" if it is missing or unreadable."""
    with suppress(UsageError):
        return read_text(path)
    return ""


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Create a file or directory atomically.

    Yields a sibling path to write to, which is renamed to `path` if the block succeeds. A directory
    that another process published first is kept.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    pending = _pending(path)
    try:
        yield pending
        try:
            pending.replace(path)
        except OSError:
            if pending.is_symlink() or not (pending.is_dir() and path.is_dir()):
                raise
    finally:
        remove(pending)


def write_json(path: Path, value: object) -> None:
    """Write a JSON file atomically, with sorted keys."""
    with publishing(path) as pending:
        pending.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def remove(path: Path) -> None:
    """Delete a file, link or tree, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def remove_empty_parents(files: Iterable[Path], top: Path) -> None:
    """Remove the empty directories between these files and `top`.

    An empty directory that stayed would still import, as a namespace package.
    """
    inside = {directory for path in files for directory in path.parents if top in directory.parents}
    for directory in sorted(inside, reverse=True):
        with suppress(OSError):
            directory.rmdir()


def remove_atomically(path: Path) -> None:
    """Delete a path by renaming it first, so the name is free even if deletion fails."""
    with suppress(FileNotFoundError):
        remove(path.rename(_pending(path)))


def _pending(path: Path) -> Path:
    return path.with_name(f".pending-{uuid.uuid4().hex}")


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def json_digest(value: object) -> str:
    """Return the sha256 of a value's canonical JSON."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def recipe_files(root: Path) -> list[str]:
    """List the files that a copy of a directory gets, following links and skipping byte code."""

    def below(directory: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        for path in directory.iterdir():
            if path.is_file():
                yield path
            elif path.is_dir() and path.name != "__pycache__" and path.resolve() not in above:
                yield from below(path, (*above, path.resolve()))

    found = list(islice(below(root, (root.resolve(),)), MAX_RECIPE_FILES + 1))
    if len(found) > MAX_RECIPE_FILES:
        message = f"{root} has more than {MAX_RECIPE_FILES} files"
        raise UsageError(message, hint="keep only the recipe and its source there")
    return [os.fspath(path.relative_to(root)) for path in sorted(found)]


def tree_digests(root: Path) -> dict[str, str]:
    """Return the sha256 of every file under a directory by relative path, skipping byte code."""
    return {
        os.fspath(path.relative_to(root)): file_digest(path)
        for path in sorted(root.rglob("*"))
        if path.is_file() and "__pycache__" not in path.relative_to(root).parts
    }
