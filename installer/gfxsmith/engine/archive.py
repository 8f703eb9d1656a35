"""The archive in a wheel that compiles at first use: units, and all that they include."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from gfxsmith.base.errors import BuildError
from gfxsmith.base.files import json_digest, publishing
from gfxsmith.engine.units import BuildJob, Description, Group, compiler_variables, tree_files

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PATTERN = "gfxsmith-kernels-*.json.zst"
_ANY_BYTES = "latin-1"


class PackedUnit(BaseModel):
    file: str
    group: str
    text: str
    header: str | None


class Archive(BaseModel):
    """`units` are by the stems of their files. The paths of a group's trees are their names."""

    format: Literal[1] = 1
    name: str
    archs: tuple[str, ...]
    compiler: str
    variables: Mapping[str, str]
    groups: Mapping[str, Group]
    files: Mapping[str, str]
    headers: Mapping[str, str]
    units: Mapping[str, PackedUnit]

    @classmethod
    def of(cls, description: Description, job: BuildJob) -> Self:
        """Gather the units that a hook offers for first use."""
        offers = description.first_use
        groups = {offer.group: description.groups[offer.group] for offer in offers}
        trees = {name: path for group in groups.values() for name, path in group.trees.items()}
        headers = {offer.header for offer in offers if offer.header}
        return cls(
            name=job.name,
            archs=job.archs,
            compiler=json_digest([job.toolchain and job.toolchain.identity, job.host_identity]),
            variables=compiler_variables(job),
            groups={
                name: group.model_copy(update={"trees": {tree: Path(tree) for tree in group.trees}})
                for name, group in groups.items()
            },
            files={
                str(Path(tree, name)): _text(path)
                for tree in sorted(trees)
                for name, path in sorted(tree_files(trees[tree]).items())
            },
            headers={path.name: _text(path) for path in sorted(headers)},
            units={
                offer.source.stem: PackedUnit(
                    file=offer.source.name,
                    group=offer.group,
                    text=_text(offer.source),
                    header=offer.header.name if offer.header else None,
                )
                for offer in offers
            },
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(zstd.decompress(path.read_bytes()))
        except (OSError, zstd.ZstdError, ValidationError) as error:
            raise BuildError(
                f"{path} is missing, damaged, or from a newer gfxsmith",
                hint="install the component again",
            ) from error

    def write(self, directory: Path) -> Path:
        """Write the archive under a name that has its digest."""
        text = self.model_dump_json()
        path = directory / PATTERN.replace("*", json_digest(text)[:16])
        path.write_bytes(zstd.compress(text.encode()))
        return path

    def unpack(self, directory: Path) -> None:
        """Write the trees and the headers, unless they are there."""
        if not directory.is_dir():
            with publishing(directory) as pending:
                pending.mkdir()
                for name, text in {**self.files, **self.headers}.items():
                    write_text(pending / name, text)


def write_text(path: Path, text: str) -> None:
    """Write a text of an archive with the bytes that it had."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(_ANY_BYTES))


def _text(path: Path) -> str:
    return path.read_bytes().decode(_ANY_BYTES)
