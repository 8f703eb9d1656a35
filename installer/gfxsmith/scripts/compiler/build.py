"""The build that the wrapper works for, as gfxsmith describes it, and the files of its source."""

import fcntl
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

_INCLUDE = re.compile(rb'(?:#\s*include|__has_include\s*\()\s*["<]([^">\n]+)[">]')


@dataclass(frozen=True)
class Build:
    """`root` has a new name in each build, and holds `source`, `work` and a link to torch.

    `identity` is a digest of the compilers and of torch. `compilers` has the argv prefixes of the
    real ones, and `include` the headers that stand in for CUDA's. `standard` is the oldest C++ that
    torch's headers take. `nvcc` and `libraries` are those tables of data/from-cuda.toml.
    """

    root: str
    source: str
    work: str
    cache: str
    identity: str
    python: str
    torch_include: str
    compilers: dict[str, list[str]]
    archs: list[str]
    include: str
    link_flags: list[str]
    standard: int
    cuda_version: str
    nvcc: dict[str, Any]
    libraries: dict[str, list[str]]

    def portable(self, text: str) -> str:
        """Spell a path the same way in every build."""
        return text.replace(self.root, "\0")

    def local(self, text: str) -> str:
        return text.replace("\0", self.root)

    def owns(self, path: str) -> bool:
        """Tell a file of the source from a library's."""
        return os.path.abspath(path).startswith(f"{self.source}/")  # noqa: PTH100 - keeps links

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """The paths of the source's files, by file name."""
        found = defaultdict(list)
        for directory, subdirectories, names in os.walk(self.source):
            subdirectories[:] = sorted(set(subdirectories) - {".git"})
            for name in names:
                found[name].append(f"{directory}/{name}")
        return dict(found)

    def outline(self, source: str) -> tuple[str, set[str]]:
        """Hash a file with the source's headers that it seems to include, and name the others.

        This reads no condition and no search path, so it serves only to predict and to look up.
        """
        queue, digests, others = [os.path.normpath(Path.cwd() / source)], {}, set()
        for path in queue:
            if path in digests or not Path(path).is_file():
                continue
            text = Path(path).read_bytes()
            digests[path] = hashlib.sha256(text).hexdigest()
            for name in map(os.fsdecode, _INCLUDE.findall(text)):
                beside = os.path.normpath(Path(path).parent / name)
                alike = self.by_name.get(Path(name).name, [])
                own = [beside] if beside in alike else [p for p in alike if p.endswith(f"/{name}")]
                queue += own
                others |= set() if own else {name}
        files = [(self.portable(path), value) for path, value in digests.items()]
        return digest_of([self.identity, files]), others

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        with Path(self.work, f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def report(self, **facts: object) -> None:
        """Add a line to the journal, which gfxsmith reads when the build has ended."""
        with Path(self.work, "journal").open("ab", buffering=0) as journal:
            journal.write(json.dumps(facts).encode() + b"\n")


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
