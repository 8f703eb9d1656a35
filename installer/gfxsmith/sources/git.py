"""Fetches git sources by commit, and caches their checkouts."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from gfxsmith.base import proc
from gfxsmith.base.errors import FetchError
from gfxsmith.base.files import json_digest, publishing, remove, tree_digests
from gfxsmith.base.http import NETWORK_HINT, OFFLINE_HINT, Net, for_git, hint_for
from gfxsmith.base.urls import redact
from gfxsmith.cache.local import touch
from gfxsmith.diagnose.errors import first_error

_FULL_HASH = re.compile(r"[0-9a-f]{40}")
_SUBMODULES = ("submodule", "update", "--init", "--recursive")
_SEAL = ".git/files.sha256"
_ABSENT = "is not in the cache"


class Git:
    """A cache of git checkouts: one for each commit and set of submodules."""

    def __init__(self, directory: Path, net: Net, environ: Mapping[str, str]) -> None:
        self._directory = directory
        self._net = net
        self._environ = environ
        self._verified: set[Path] = set()

    def commit_of(self, url: str, ref: str) -> str:
        """Resolve a tag or branch to a commit. Offline, reuse the last answer."""
        remembered = self._directory / f"{json_digest([url, ref])}.ref"
        if self._net.offline:
            if not remembered.is_file():
                raise _not_cached(url, ref)
            return remembered.read_text()
        names = (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref)
        lines = self._git(url, ref, Path("/"), "ls-remote", "--", url, *names).splitlines()
        commits = {name: commit for commit, name in map(str.split, lines)}
        if not (commit := next(filter(None, map(commits.get, names)), None)):
            raise FetchError(
                f"{redact(url)} has no tag or branch {ref}", hint="fix source.ref in the recipe"
            )
        with publishing(remembered) as pending:
            pending.write_text(commit)
        return commit

    def full_commit(self, url: str, commit: str) -> str:
        """Expand an abbreviated commit hash to its full length."""
        if _FULL_HASH.fullmatch(commit):
            return commit
        return (self.checkout(url, commit, ()) / ".git/HEAD").read_text().strip()

    def checkout(self, url: str, commit: str, submodules: Sequence[str]) -> Path:
        """Return the cached checkout of a commit, fetching it if it is missing or damaged."""
        directory = self._directory / json_digest([url, commit, list(submodules)])
        touch(directory)
        if directory in self._verified or _is_intact(directory):
            self._verified.add(directory)
            return directory
        if self._net.offline:
            raise _not_cached(url, commit, "is damaged" if directory.is_dir() else _ABSENT)
        remove(directory)
        with publishing(directory) as pending:
            self._check_out(url, commit, pending, whole=False)
            if submodules:
                self._git(url, commit, pending, *_SUBMODULES, "--depth=1", "--", *submodules)
            _seal(pending)
        self._verified.add(directory)
        return directory

    def clone(self, url: str, commit: str, directory: Path) -> None:
        """Clone with history, tags and submodules, from which a package may take its version."""
        if self._net.offline:
            raise _not_cached(url, commit)
        self._check_out(url, commit, directory, whole=True)
        self._git(url, commit, directory, *_SUBMODULES)

    def export(self, url: str, commit: str, submodules: Sequence[str], directory: Path) -> None:
        """Copy a commit's files to `directory`, without .git."""
        checkout = self.checkout(url, commit, submodules)
        # Without .git a setup.py takes the tree for an sdist, and fetches no submodule itself.
        shutil.copytree(checkout, directory, symlinks=True, ignore=shutil.ignore_patterns(".git"))

    def _check_out(self, url: str, commit: str, directory: Path, *, whole: bool) -> None:
        def git(*arguments: str) -> str:
            return self._git(url, commit, directory, *arguments)

        directory.mkdir()
        git("init", "--quiet")
        git("remote", "add", "--", "origin", url)
        # A server serves a single commit only by its full hash.
        wanted = ["origin", commit] if _FULL_HASH.fullmatch(commit) else ["origin"]
        git(
            "fetch", "--quiet", "--depth=1" if commit in wanted and not whole else "--tags", *wanted
        )
        git("checkout", "--quiet", "--detach", f"{commit}^{{commit}}")
        if not git("rev-parse", "HEAD").startswith(commit):  # a tag can have a hash for a name
            raise FetchError(
                f"{redact(url)} returned a different commit than {commit}", hint=NETWORK_HINT
            )

    def _git(self, url: str, revision: str, directory: Path, *arguments: str) -> str:
        done = proc.run(["git", "-c", "gc.auto=0", *arguments], env=self._env(url), cwd=directory)
        if done.status == proc.NOT_STARTED:
            raise FetchError(
                f"cannot fetch {redact(url)}: git is not installed", hint="install git"
            )
        if not done.ok:
            message = f"cannot fetch {url} at {revision}: {first_error(done.output)}"
            raise FetchError(redact(message), hint=hint_for(done.output))
        return done.stdout

    def _env(self, url: str) -> dict[str, str]:
        settings = [(f"url.{new}.insteadOf", old) for old, new in self._net.mirrors.items()]
        if self._net.mirrored(url).startswith(("/", "file:")):
            settings.append(("protocol.file.allow", "always"))  # for a local source's submodules
        dropped = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        env = {name: value for name, value in self._environ.items() if name not in dropped}
        env.setdefault("GIT_SSH_COMMAND", "ssh -o BatchMode=yes")  # a prompt would hang unseen
        env |= for_git(env)
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(settings, first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env | {"GIT_CONFIG_COUNT": str(first + len(settings)), "GIT_TERMINAL_PROMPT": "0"}


def _seal(directory: Path) -> None:
    """Record a checkout's digest, and drop all of .git but HEAD: it holds logins and names."""
    head = (directory / ".git/HEAD").read_text()
    remove(directory / ".git")
    (directory / ".git").mkdir(exist_ok=True)
    (directory / ".git/HEAD").write_text(head)
    (directory / _SEAL).write_text(_digest(directory))


def _is_intact(directory: Path) -> bool:
    if not (directory / _SEAL).is_file():
        return (directory / ".git/objects").is_dir()  # an older gfxsmith's
    return (directory / _SEAL).read_bytes() == _digest(directory).encode()


def _digest(directory: Path) -> str:
    """Hash a checkout without its symlinks, whose targets may differ between machines."""
    files = tree_digests(directory).items()
    return json_digest({n: d for n, d in files if n != _SEAL and not (directory / n).is_symlink()})


def _not_cached(url: str, revision: str, problem: str = _ABSENT) -> FetchError:
    return FetchError(f"{redact(url)} at {revision} is needed, and {problem}", hint=OFFLINE_HINT)
