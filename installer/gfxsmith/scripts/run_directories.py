"""Points variables at the directories in which libraries keep what they compile and tune.

An environment has a copy, which a .pth file calls, so that each user and each node of a cluster
gets directories of its own.
"""

# ruff: noqa: PTH102, PTH111, PTH118, PTH120, PTH123 (pathlib would slow every start)
import os

PREFIX = "gfxsmith-"
KEY_CHARS = 16
_NETWORKED = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "weka", "fuse.")


def is_users(value: "str | None") -> bool:
    """Tell a user's value from one that another environment, or an earlier install, handed down."""
    name = (value or "").rpartition("/")[2]
    is_ours = name.startswith(PREFIX) and len(name) == len(PREFIX) + KEY_CHARS
    return value is not None and not (is_ours and not name[len(PREFIX) :].strip("0123456789abcdef"))


def located(
    directory: str, private: bool, environ: "dict[str, str]", mounts: str = "/proc/self/mounts"
) -> "tuple[str, str]":
    """Return a directory's path for this user and machine, and its temporary root if it has one.

    A `private` one is moved off a network file system, where SQLite's locks fail.
    """
    home = environ.get("HOME") or os.path.expanduser("~")
    path = home + directory[1:] if directory.startswith("~/") else directory
    if directory.startswith("~/.cache/") and environ.get("XDG_CACHE_HOME", "").startswith("/"):
        path = environ["XDG_CACHE_HOME"] + directory[len("~/.cache") :]
    if not private or _is_local_and_writable(path, mounts):
        return path, ""
    temporary = environ.get("TMPDIR", "")
    if not (temporary.startswith("/") and _is_local_and_writable(temporary, mounts)):
        temporary = "/tmp"
    root = os.path.join(temporary, f"{PREFIX}{os.getuid()}")
    return os.path.join(root, directory.lstrip("~/")), root


def prepared(directory: str, private: bool, environ: "dict[str, str]") -> "str | None":
    """Return the path, or None if somebody else could write there. It holds code that is run."""
    path, root = located(directory, private, environ)
    if not root:
        return path
    try:
        try:  # noqa: SIM105 (so would contextlib)
            os.mkdir(root, 0o700)
        except FileExistsError:
            pass
        found = os.lstat(root)
    except OSError:
        return None
    return path if found.st_uid == os.getuid() and not found.st_mode & 0o022 else None


def point(name: str, directory: str, private: bool) -> None:
    """Set a variable, unless the user has."""
    if is_users(os.environ.get(name)):
        return
    if path := prepared(directory, private, dict(os.environ)):
        os.environ[name] = path


def _is_local_and_writable(path: str, mounts: str) -> bool:
    while not os.access(path, os.F_OK) and os.path.dirname(path) != path:
        path = os.path.dirname(path)
    if not os.access(path, os.W_OK):
        return False
    try:
        with open(mounts, errors="surrogateescape") as table:
            rows = [line.split()[1:3] for line in table]
    except OSError:
        return True
    real = os.path.realpath(path).replace(" ", "\\040") + "/"
    above = {place: kind for place, kind in rows if real.startswith(place.rstrip("/") + "/")}
    return not above.get(max(above, key=len, default=""), "").startswith(_NETWORKED)
