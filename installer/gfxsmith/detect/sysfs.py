"""Reads the kernel's small files. Any of them may be missing, or forbidden to a container."""

from pathlib import Path

_PAGE_BYTES = 65536


def read(path: Path) -> str:
    """Empty if the file cannot be read."""
    try:
        with path.open(encoding="ascii", errors="replace") as stream:
            return stream.read(_PAGE_BYTES).strip()
    except OSError:
        return ""


def read_hex(path: Path) -> int:
    try:
        return int(read(path), 16)
    except ValueError:
        return 0


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except OSError:
        return []
