"""A recipe's `[validate]` table, as checks with the cases that each one runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from gfxsmith.base.errors import UsageError, did_you_mean
from gfxsmith.base.toml import Many, Table
from gfxsmith.validate.ops.base import DTYPES, Op
from gfxsmith.validate.ops.table import OPS, RecipeOp, ValueOp
from gfxsmith.validate.simulation import known_faults
from gfxsmith.validate.subject import Component

MAX_ELEMENTS = 2**22
_AT_FIRST_USE = "its kernels are compiled at first use; with --require it runs too"
_HINT = "see docs/checks.md"


class Params(Table):
    """`validate.params.NAME`, over `validate.params.all`. docs/checks.md explains each key."""

    op: str | None = None
    set: Mapping[str, Any] = Field(default_factory=dict)
    each: Mapping[str, Annotated[Many[int | str], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    from_options: Mapping[str, str] = Field(default_factory=dict)
    inputs: Mapping[str, Many[PositiveInt]] = Field(default_factory=dict)
    tolerance: Mapping[str, NonNegativeFloat] = Field(default_factory=dict)
    needs: Many[str] = ()
    outside_build: str = ""
    backend: str | None = None
    if_refused: Literal["fail", "skip"] = "fail"
    refusal: str = ""
    alone: bool = False
    interpreted: bool = False
    simulated: bool = True
    simulator_faults: Many[str] = ()
    simulator_faults_above: Mapping[str, int] = Field(default_factory=dict)
    bench: bool = False
    first_use: bool = False
    on: Annotated[Many[Literal["gpu", "cpu"]], Field(min_length=1)] = ("gpu",)
    expect: Any = None
    reference: str | None = None
    within: NonNegativeFloat = 0.0
    torch: bool = True
    minutes: PositiveInt | None = None

    @property
    def gives_value(self) -> bool:
        return self.expect is not None or self.reference is not None

    @field_validator("if_refused", mode="before")
    @classmethod
    def _refusal_is_no_pass(cls, word: object) -> object:
        """Format 1 also has "pass"."""
        return "skip" if isinstance(word, str) and word.strip().lower() == "pass" else word

    @field_validator("simulator_faults")
    @classmethod
    def _are_known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if names and (unknown := set(names) - known_faults().keys()):
            raise ValueError(f"{min(unknown)} is not one of {', '.join(known_faults())}")
        return names

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.expect is not None and self.reference:
            raise ValueError("give expect or reference, not both")
        if not self.gives_value and (self.within or not self.torch):
            raise ValueError("within and torch = false need expect or reference")
        for_tensors = {"inputs", "tolerance", "each", "from_options", "interpreted", "bench"}
        if self.gives_value and (stray := for_tensors & self.model_fields_set):
            raise ValueError(f"{min(stray).replace('_', '-')} is for ops on tensors, not values")
        return self


@dataclass(frozen=True, slots=True)
class Spec:
    """One check. `function` is its name in the script, and `not_built` a reason to skip it.

    Where the build's options are unknown, an error with the text `outside` waives its case.
    """

    name: str
    function: str
    params: Params
    cases: tuple[Op, ...]
    not_built: str = ""
    outside: str = ""

    @property
    def reference(self) -> str | None:
        """The script's function for the right result, if gfxsmith cannot compute that."""
        return f"{self.function}_reference" if self.params.inputs else self.params.reference

    def resized(self, resize: Callable[[Op], Op]) -> Self:
        """Change the size of every case. Those that then differ in nothing become one."""
        distinct = {case.model_dump_json(): case for case in map(resize, self.cases)}
        return replace(self, cases=tuple(distinct.values()))


def specs_of(component: Component) -> tuple[Spec, ...]:
    """Parse a component's `[validate]` table into its checks."""
    checks = component.checks
    if not checks.script:
        return ()
    where = f"{component.folder / 'recipe.toml'}: validate"
    if not (component.folder / checks.script).is_file():
        raise UsageError(f"{where}.script: there is no file {checks.script}", hint=_HINT)
    for name, table in checks.params.items():
        if name not in ("all", *checks.ops) or not isinstance(table, Mapping):
            raise UsageError(
                f"{where}.params.{name} is not a table for one of validate.ops",
                hint=did_you_mean(name, {"all", *checks.ops} - {name}, otherwise=_HINT),
            )
    return tuple(_spec(component, name, f"{where}.params.{name}") for name in checks.ops)


def _spec(component: Component, name: str, where: str) -> Spec:
    tables = component.checks.params
    try:
        params = Params.model_validate({**tables.get("all", {}), **tables.get(name, {})})
        function = params.op or name
        cases = _cases(function, params, component)
        if any(prod(shape) > MAX_ELEMENTS for case in cases for shape in case.shapes().values()):
            raise ValueError(f"an input may have at most {MAX_ELEMENTS} elements")
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = "".join(f".{part}" for part in first["loc"])
        said = first["msg"].removeprefix("Value error, ")
        raise UsageError(f"{where}{key}: {said}", hint=_HINT) from error
    except ValueError as error:
        raise UsageError(f"{where}: {error}", hint=_HINT) from error
    if off := [option for option in params.needs if component.options.get(option) is False]:
        return Spec(name, function, params, cases, f"built with {off[0]} = false")
    if component.first_use and not all(map(component.options.get, params.from_options.values())):
        # Nothing was compiled ahead, and each case would cost a kernel.
        why_not = "" if params.first_use or component.is_thorough else _AT_FIRST_USE
        usual = next((case for case in cases if case.dtype == "bf16"), cases[0])
        return Spec(name, function, params, (usual,), why_not)
    is_known = component.options and not component.partial
    return Spec(name, function, params, cases, outside="" if is_known else params.outside_build)


def _cases(function: str, params: Params, component: Component) -> tuple[Op, ...]:
    if params.gives_value:
        return (ValueOp(arguments=params.set),)
    if params.inputs:
        return _own_cases(params)
    if function not in OPS:
        known = did_you_mean(function, OPS, otherwise="give its inputs and tolerance, or expect")
        raise ValueError(f"there is no op {function}; {known}")
    if params.tolerance:
        raise ValueError(f"{function} has its own tolerance")
    kind = OPS[function]
    each: dict[str, tuple[Any, ...]] = {"dtype": tuple(kind.limits), **params.each}
    each |= {field: (value,) for field, value in params.set.items()}
    for field, option in params.from_options.items():
        if built := component.options.get(option):
            each[field] = tuple(built) if isinstance(built, tuple | list) else (built,)
    rows = product(*each.values())
    cases = tuple(kind.model_validate(dict(zip(each, row, strict=True))) for row in rows)
    if unknown := {case.dtype for case in cases} - kind.limits.keys():
        raise ValueError(f"{function} is checked in {', '.join(kind.limits)}, not {min(unknown)}")
    return cases


def _own_cases(params: Params) -> tuple[Op, ...]:
    floats = [name for name in DTYPES if "f" in name]
    if not params.tolerance or params.tolerance.keys() - floats:
        raise ValueError(f"inputs need a tolerance for one or more of {', '.join(floats)}")
    return tuple(
        RecipeOp(dtype=dtype, sizes=params.inputs, limit=limit)
        for dtype, limit in params.tolerance.items()
    )
