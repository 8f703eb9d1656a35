"""What to install, as the files that uv reads."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = "gfxsmith-order"


@dataclass(frozen=True, slots=True)
class Order:
    """The names in `owned` come from `index` alone. `excluded` ones are taken to be there."""

    requirements: Sequence[str]
    index: str | None = None
    owned: frozenset[str] = frozenset()
    constraints: Sequence[str] = ()
    excluded: frozenset[str] = frozenset()

    @property
    def names(self) -> set[str]:
        return {canonicalize_name(Requirement(text).name) for text in self.requirements}


@dataclass(frozen=True, slots=True)
class Changes:
    """Versions by distribution name."""

    added: Mapping[str, str]
    removed: Mapping[str, str]


@contextmanager
def written(order: Order, *, index_has_others: bool = False) -> Iterator[tuple[Path, list[str]]]:
    """A folder with pyproject.toml, and the arguments that name the other files in it.

    Only a project file can tie a name to one index, and only for a direct requirement.
    """
    metadata = {"name": PROJECT, "version": "0", "dependencies": order.requirements}
    project: dict[str, object] = {"project": metadata}
    if order.index:
        index: dict[str, object] = {"name": "stack", "url": order.index}
        index["explicit"] = not index_has_others
        # AMD's and PyTorch's indexes are buckets, which answer 403 for a name that they lack.
        index["ignore-error-codes"] = [403]
        sources = {name: {"index": "stack"} for name in sorted(order.owned & order.names)}
        project["tool"] = {"uv": {"index": [index], "sources": sources}}
    with tempfile.TemporaryDirectory(prefix="gfxsmith-") as name:
        folder = Path(name)
        (folder / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
        arguments = []
        for kind, lines in (("constraints", order.constraints), ("excludes", order.excluded)):
            if lines:
                (folder / kind).write_text("\n".join(sorted(lines)), encoding="utf-8")
                arguments += [f"--{kind}", kind]
        yield folder, arguments
