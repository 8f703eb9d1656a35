"""What a recipe's build.py replies (docs/build-hooks.md)."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]
Compiler = Literal["hipcc", "clang", "c++"]


def _mount_points(trees: dict[str, Path]) -> dict[str, Path]:
    for name in trees:
        path = PurePosixPath(name)
        if str(path) != name or path.is_absolute() or not path.parts or ".." in path.parts:
            raise ValueError(f"{name!r} is not a plain relative name")
        if outer := trees.keys() & map(str, path.parents):
            raise ValueError(f"{name!r} lies inside {outer.pop()!r}")
    return trees


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Group(_Strict):
    """One way to run a compiler, and what a run costs whatever it holds."""

    compiler: Compiler
    flags: tuple[str, ...] = ()
    trees: Annotated[dict[str, Path], AfterValidator(_mount_points)] = {}
    needs_torch: bool = False
    concatenate: bool = False
    cpu_s: Annotated[Seconds, Field(gt=0)] = 1
    memory_bytes: Annotated[int, Field(gt=0)] = 256 * 2**20


class Unit(_Strict):
    """One source file, and what it adds to a compiler run."""

    source: Path
    group: str
    cpu_s: Seconds = 0
    memory_bytes: Count = 0
    kernels: Count = 1


class Failure(_Strict):
    message: str
    hint: str = ""


class Reply(_Strict):
    version: Literal[1] = Field(alias="schema")
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    error: Failure | None = None


class Description(Reply):
    groups: dict[str, Group] = {}
    units: tuple[Unit, ...] = ()

    @model_validator(mode="after")
    def _groups_exist(self) -> Self:
        for unit in self.units:
            if unit.group not in self.groups:
                raise ValueError(f"{unit.source.name} names the unknown group {unit.group!r}")
        return self


class Assembly(Reply):
    wheel: Path | None = None
