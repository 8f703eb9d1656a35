"""Chooses one recipe's variant and option values under one stack."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gfxsmith.base.errors import UsageError, did_you_mean
from gfxsmith.base.text import parse_bool
from gfxsmith.base.toml import OptionValue
from gfxsmith.catalog.catalog import TORCH, ComponentSpec
from gfxsmith.catalog.recipe import Need, Option, Recipe, Release, Variant, When
from gfxsmith.catalog.stack import Stack
from gfxsmith.hardware.arch import ArchInfo
from gfxsmith.modelconfig.needs import ModelNeeds

# A variant's conditions, and why it does not fit.
Misfit = tuple[When, list[str]]
_TYPE_NAMES = {"float16": "fp16", "f16": "fp16", "half": "fp16", "bfloat16": "bf16"}


class Refusal(Exception):
    """Why a candidate does not fit; the solver goes on to the next."""

    def __init__(self, reasons: list[str], hint: str = "") -> None:
        super().__init__(reasons)
        self.reasons = reasons
        self.hint = hint


@dataclass(frozen=True, slots=True)
class Platform:
    """What a variant must fit."""

    archs: tuple[ArchInfo, ...]
    stack: Stack | None
    python: str
    glibc: str | None = None

    def unmet(self, when: When) -> Iterator[str]:
        versions: dict[str, str | None] = {"python": self.python, "glibc": self.glibc}
        if self.stack:
            versions |= {"rocm": self.stack.rocm, "torch": self.stack.version_of(TORCH)}
        return unmet(when, self.archs, versions)

    def version_of(self, recipe: Recipe, variant: Variant) -> str | None:
        if not (variant.from_stack and self.stack):
            return variant.version
        if recipe.name in self.stack.bundled:
            return self.stack.rocm
        return self.stack.version_of(recipe.name)


def choose_variant(
    recipe: Recipe, wanted: ComponentSpec, platform: Platform, models: tuple[ModelNeeds, ...]
) -> tuple[Variant, list[str]]:
    """Return the first variant that fits, and why each earlier one did not."""
    misfits: dict[str, list[Misfit]] = {}
    hint = ""

    def rejected() -> list[str]:
        return [
            f"{t}: {text}" for t, found in misfits.items() for text in _nearest(found, platform)
        ]

    for variant in (_at_wanted_release(each, wanted, platform) for each in recipe.variants):
        title = str(ComponentSpec(recipe.name, variant.name))
        problems = list(_problems(recipe, variant, wanted, platform, models))
        if variant.name != wanted.variant and (wanted.variant or variant.by_name):
            if not problems and not hint:
                untried = ", though it is untried" if variant.tried == "untried" else ""
                hint = f"'{title}' would fit{untried}: ask for it by that name"
        elif problems:
            misfits.setdefault(title, []).append((variant.when, problems))
        else:
            misfits.pop(title, None)
            return variant, rejected()
    if models and not hint:
        hint = next((v.model.instead for v in recipe.variants if v.model and v.model.instead), "")
    raise Refusal(
        rejected() or [f"{recipe.name}: a variant must be named"],
        hint or f"gfxsmith show {recipe.name} lists what it needs",
    )


def _at_wanted_release(variant: Variant, wanted: ComponentSpec, platform: Platform) -> Variant:
    """Move a variant to the newest of its releases that is allowed, if its own version is not."""
    if not (variant.releases and variant.version) or wanted.allows(variant.version):
        return variant
    allowed = _allowed_releases(variant, wanted)
    fitting = (variant.at(each) for each in allowed if not any(platform.unmet(each.when)))
    return next(fitting, variant)


def _allowed_releases(variant: Variant, wanted: ComponentSpec) -> list[Release]:
    """List the releases that the user's pin allows, the newest first."""
    pin = SpecifierSet(wanted.versions, prereleases=True)
    allowed = (each for each in variant.releases if each.version in pin)
    return sorted(allowed, key=lambda each: Version(each.version), reverse=True)


def _nearest(misfits: list[Misfit], platform: Platform) -> list[str]:
    """Of variants that share a name, as one for each ROCm does, only the nearest is of interest."""

    def holds(when: When, *keys: str) -> bool:
        return not any(
            platform.unmet(When().model_copy(update={k: getattr(when, k) for k in keys}))
        )

    for_archs = [misfit for misfit in misfits if holds(misfit[0], "arch", "family", "features")]
    if for_archs and len(misfits) == 1:
        return misfits[0][1]
    for_rocm = [misfit for misfit in for_archs if holds(misfit[0], "rocm")]
    if for_archs and not for_rocm:
        ranges = dict.fromkeys(when.rocm for when, _ in for_archs)
        return [f"for these archs it needs rocm {' or '.join(ranges)}"]
    if not for_archs:  # the stack does not matter, so every stack gets the same words
        widest = max(misfits, key=lambda misfit: len(misfit[0].arch))[0]
        own = When(arch=widest.arch, family=widest.family, features=widest.features)
        every = tuple(dict.fromkeys(arch for when, _ in misfits for arch in when.arch))
        of_all = list(platform.unmet(own.model_copy(update={"arch": every})))
        return of_all or list(platform.unmet(own))
    return list(dict.fromkeys(text for _, problems in for_rocm for text in problems))


def _problems(
    recipe: Recipe,
    variant: Variant,
    wanted: ComponentSpec,
    platform: Platform,
    models: tuple[ModelNeeds, ...],
) -> Iterator[str]:
    if misfits := list(platform.unmet(variant.when)):
        yield from misfits
        return
    stack = platform.stack
    if variant.from_stack and not (
        stack and (recipe.name in stack.bundled or stack.requirement_of(recipe.name))
    ):
        yield "the stack does not have it"
    if variant.package and stack and recipe.name in stack.packages and _has_stack_variant(recipe):
        yield "the stack has its own"
    version = platform.version_of(recipe, variant)
    if version and not wanted.allows(version):
        if releases := _allowed_releases(variant, wanted):  # of which none fits
            newest = releases[0]
            yield from (f"at {newest.version} {text}" for text in platform.unmet(newest.when))
        else:
            yield f"its version is {version}, not {wanted.versions}"
    elif wanted.versions and variant.package and not version:
        own = Requirement(variant.package).specifier
        if (own & wanted.versions).is_unsatisfiable():
            yield f"its version is {str(own).removeprefix('==')}, not {wanted.versions}"
    yield from cannot_compute(variant, models)


def _has_stack_variant(recipe: Recipe) -> bool:
    return any(variant.from_stack for variant in recipe.variants)


def unmet(
    when: When, archs: Sequence[ArchInfo], versions: Mapping[str, str | None]
) -> Iterator[str]:
    """Yield the reason for each condition of a `when` table that does not hold.

    `versions` has rocm, torch and python. A range applies to the base version, so that a release
    candidate of 7.0 meets >=7.0. It may also have glibc, which meets any range if it is unknown.
    """
    for arch in archs:
        if when.arch and arch.name not in when.arch:
            yield f"it supports {', '.join(when.arch)}, not {arch.name}"
        elif when.family and arch.family not in when.family:
            found = arch.family or "of no known family"
            yield f"it supports {', '.join(when.family)}, and {arch.name} is {found}"
        elif arch.family in when.not_family:
            yield f"{arch.name} is {arch.family}, which it does not support"
        elif missing := set(when.features) - arch.feature_names:
            yield f"it needs {', '.join(sorted(missing))}, which {arch.name} lacks"
    for key, wanted in (("rocm", when.rocm), ("torch", when.torch), ("python", when.python)):
        version = versions.get(key)
        if wanted and not (version and Version(version).base_version in SpecifierSet(wanted)):
            yield f"it needs {key} {wanted}, not {version or 'none'}"
    if when.glibc and (glibc := versions.get("glibc")) and glibc not in SpecifierSet(when.glibc):
        yield f"it needs glibc {when.glibc}, not {glibc}"


def choose_options(
    recipe: Recipe,
    variant: Variant,
    given: Mapping[str, object],
    models: Sequence[ModelNeeds],
    installed: Mapping[str, OptionValue],
) -> tuple[dict[str, OptionValue], list[str]]:
    """Return every option's value, and warnings. Models add to the options that are `installed`."""
    needed = for_models(variant, models)
    earlier = needed.keys() & installed.keys()
    added = {name: _with(needed[name], installed[name], variant.options[name]) for name in earlier}
    values = {name: option.default for name, option in variant.options.items()} | needed | added
    known = {name for other in recipe.variants for name in other.options}
    warnings = []
    for name, value in given.items():
        where = f"{recipe.name}.{name}"
        if name not in known:
            hint = did_you_mean(name, known, otherwise=f"see gfxsmith show {recipe.name}")
            raise UsageError(f"{recipe.name} has no option {name!r}", hint=hint)
        if name not in variant.options:
            warnings.append(f"{where} has no effect on the {variant.name} variant")
            continue
        values[name] = _read(where, variant.options[name], value)
        if name in needed and _is_less(values[name], needed[name], variant.options[name]):
            warnings.append(f"{where} leaves out some of what --for-model would build")
    return values, warnings


def for_models(variant: Variant, models: Sequence[ModelNeeds]) -> dict[str, OptionValue]:
    """Return the option values that build only what these models need."""
    if not (models and variant.model):
        return {}
    joined = {option: _joined(need, models) for option, need in variant.model.options.items()}
    every_size = set(range(8, (variant.model.max_head_dim or 0) + 1, 8))
    for option, value in joined.items():
        if every_size and isinstance(value, tuple) and every_size <= set(value):
            joined[option] = variant.options[option].default  # a config that does not tell
    return {**variant.model.set, **joined}


def cannot_compute(variant: Variant, models: Sequence[ModelNeeds]) -> Iterator[str]:
    """Yield each reason why a variant cannot run one of the models."""
    if not (rules := variant.model):
        return
    for model in models:
        if rules.max_head_dim and (size := max(model.head_dims)) > rules.max_head_dim:
            yield f"{model.name} has head size {size}, and the limit is {rules.max_head_dim}"
        for need, advice in rules.lacks.items():
            if _joined(need, [model]):
                yield f"{model.name} needs {need}: {advice}"


def _joined(need: Need, models: Sequence[ModelNeeds]) -> OptionValue:
    values = [getattr(model, need.replace("-", "_")) for model in models]
    return any(values) if isinstance(values[0], bool) else tuple(sorted(set().union(*values)))


def _with(needed: OptionValue, installed: OptionValue, option: Option) -> OptionValue:
    if not (isinstance(needed, tuple) and isinstance(installed, tuple)):
        return needed or installed
    both = {*needed, *installed}
    is_whole = option.default in (needed, installed) or (
        isinstance(option.default, tuple) and both == set(option.default)
    )
    return option.default if is_whole else tuple(sorted(both))


def _is_less(value: OptionValue, needed: OptionValue, option: Option) -> bool:
    if isinstance(value, tuple) and isinstance(needed, tuple):
        return value != option.default and not set(needed) <= set(value)
    return needed is True and value is False


def _read(where: str, option: Option, value: object) -> OptionValue:
    default = option.default
    try:
        if isinstance(default, bool):
            return parse_bool(str(value))
        if not isinstance(default, tuple):
            return _item(option, str(value), isinstance(default, int))
        listed = value if isinstance(value, list | tuple) else re.split(r"[\s,;\[\]]+", str(value))
        numeric = option.min is not None or any(type(x) is int for x in default + option.choices)
        items = {_item(option, str(item), numeric) for item in listed if item != ""}
        if not items and default:
            raise ValueError("expected at least one value")
        return default if items == set(default) else tuple(sorted(items))
    except ValueError as error:
        raise UsageError(f"{where} cannot be {value!r}", hint=str(error)) from error


def _item(option: Option, text: str, numeric: bool) -> int | str:
    item: int | str = text.strip().strip("'\"")
    if numeric:
        if not re.fullmatch(r"-?\d{1,18}", str(item)):
            raise ValueError("expected a whole number")
        item = int(item)
        if option.min is not None and item < option.min:
            raise ValueError(f"the minimum is {option.min}")
        if option.max is not None and item > option.max:
            raise ValueError(f"the maximum is {option.max}")
    if not option.choices:
        return item
    choices = {str(choice).lower(): choice for choice in option.choices}
    word = str(item).lower()
    if (choice := choices.get(word, choices.get(_TYPE_NAMES.get(word, "")))) is None:
        raise ValueError(did_you_mean(word, choices, otherwise=f"choose from {', '.join(choices)}"))
    return choice
