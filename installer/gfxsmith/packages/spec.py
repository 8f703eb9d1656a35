"""What to install, as the files that uv reads."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.urls import Index
from gfxsmith.packages.pylock import Pin, pylock_of

PROJECT = "gfxsmith-order"


@dataclass(frozen=True, slots=True)
class InstallSpec:
    """The packages to install, and where they may come from.

    The names in `owned` come from `index` alone, and `excluded` ones are assumed to be installed.
    `sources` ties further names to an index each, and `ignored` lists, by distribution, the
    requirements of it that are not followed. `upgrade` is as in the settings. With `pinned`, which
    has packages as pylock.toml does, nothing else counts and nothing is resolved. `hashes` has
    lines of a requirements file with --hash, and `files` the wheels that are on this machine.
    """

    requirements: Sequence[str]
    index: str | None = None
    owned: frozenset[str] = frozenset()
    constraints: Sequence[str] = ()
    excluded: frozenset[str] = frozenset()
    sources: Mapping[str, str] = field(default_factory=dict)
    ignored: Mapping[str, Sequence[str]] = field(default_factory=dict)
    upgrade: Sequence[str] | None = None
    pinned: Sequence[Pin] = ()
    hashes: Sequence[str] = ()
    files: Mapping[str, Path] = field(default_factory=dict)
    index_is_flat: bool = False

    @property
    def names(self) -> set[str]:
        return {canonicalize_name(Requirement(text).name) for text in self.requirements}


@dataclass(frozen=True, slots=True)
class Changes:
    """What an install adds and removes, as versions by distribution name."""

    added: Mapping[str, str]
    removed: Mapping[str, str]


@contextmanager
def spec_files(
    spec: InstallSpec, extra: Sequence[Index], *, index_has_others: bool = False
) -> Iterator[tuple[Path, list[str]]]:
    """Write a spec to a temporary directory, and yield that with uv's arguments for its files.

    The first argument is the file with the requirements. `extra` are the user's own indexes.
    """
    with tempfile.TemporaryDirectory(prefix="gfxsmith-") as scratch:
        directory = Path(scratch)
        documents = {"pyproject.toml": _project(spec, extra, index_has_others)}
        if spec.pinned:
            documents["pylock.toml"] = pylock_of(spec.pinned)
        for name, document in documents.items():
            (directory / name).write_text(tomli_w.dumps(document), encoding="utf-8")
        arguments = [list(documents)[-1]]
        if lines := [*spec.constraints, *spec.hashes]:
            (directory / "constraints").write_text("\n".join(lines), encoding="utf-8")
            arguments += ["--constraints", "constraints"]
        if spec.upgrade is not None:
            arguments += [f"--upgrade-package={name}" for name in spec.upgrade] or ["--upgrade"]
        yield directory, arguments


def _project(
    spec: InstallSpec, extra: Sequence[Index], index_has_others: bool
) -> dict[str, object]:
    """Return a spec's pyproject.toml. Only that ties a (direct) requirement to one index."""
    tied = dict.fromkeys(spec.owned, spec.index) if spec.index else {}
    tied |= spec.sources
    flat = {spec.index} if spec.index_is_flat else set()
    for name, path in spec.files.items():
        tied[name] = path.parent.as_uri()
        flat.add(tied[name])
    urls = dict.fromkeys(filter(None, (spec.index, *tied.values())))
    titles = {url: f"index-{number}" for number, url in enumerate(urls)}
    indexes: list[dict[str, object]] = [
        # AMD's and PyTorch's indexes are buckets, which answer 403 for a name that they lack.
        # AMD's gives no upload times, so that the user's exclude-newer would hide all of it.
        {"name": title, "url": url, "ignore-error-codes": [403], "exclude-newer": False}
        | {"explicit": not (index_has_others and url == spec.index)}
        | {"format": "flat" if url in flat else "simple"}
        for url, title in titles.items()
    ]
    indexes += (
        {"name": f"own-{number}", "url": index.url, "default": index.default}
        | {"format": "flat" if index.flat else "simple"}
        for number, index in enumerate(extra)
    )
    sources = {name: {"index": titles[tied[name]]} for name in sorted(tied.keys() & spec.names)}
    scoped = [
        {"package": {"name": name}, "dependencies": list(ignored)}
        for name, ignored in spec.ignored.items()
    ]
    excluded = [*sorted(spec.excluded), *scoped]
    return {
        "project": {"name": PROJECT, "version": "0", "dependencies": spec.requirements},
        "tool": {"uv": {"index": indexes, "sources": sources, "exclude-dependencies": excluded}},
    }
