"""Chooses one recipe's variant under one stack."""

from collections.abc import Iterator
from dataclasses import dataclass

from gfxsmith.model.archinfo import ArchInfo
from gfxsmith.model.catalog import TORCH, Wanted
from gfxsmith.model.needs import ModelNeeds
from gfxsmith.model.recipe import Recipe, Variant, When
from gfxsmith.model.stack import Stack
from gfxsmith.resolve.options import cannot_compute
from gfxsmith.resolve.when import unmet

# A variant's conditions, and why it does not fit.
Misfit = tuple[When, list[str]]


class Refusal(Exception):
    """Why a candidate does not fit; the solver goes on to the next."""

    def __init__(self, reasons: list[str], hint: str = "") -> None:
        super().__init__(reasons)
        self.reasons = reasons
        self.hint = hint


@dataclass(frozen=True, slots=True)
class Ground:
    """What a variant must fit."""

    archs: tuple[ArchInfo, ...]
    stack: Stack | None
    python: str

    def unmet(self, when: When) -> Iterator[str]:
        versions: dict[str, str | None] = {"python": self.python}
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
    recipe: Recipe, wanted: Wanted, ground: Ground, models: tuple[ModelNeeds, ...]
) -> tuple[Variant, list[str]]:
    """The first variant that fits, and why each earlier one did not."""
    misfits: dict[str, list[Misfit]] = {}
    hint = ""

    def passed_over() -> list[str]:
        return [f"{t}: {text}" for t, found in misfits.items() for text in _nearest(found, ground)]

    for variant in recipe.variants:
        title = str(Wanted(recipe.name, variant.name))
        problems = list(_problems(recipe, variant, wanted, ground, models))
        if variant.name != wanted.variant and (wanted.variant or variant.by_name):
            if not problems and not hint:
                untried = ", though it is untried" if variant.tried == "untried" else ""
                hint = f"'{title}' would fit{untried}: ask for it by that name"
        elif problems:
            misfits.setdefault(title, []).append((variant.when, problems))
        else:
            misfits.pop(title, None)
            return variant, passed_over()
    raise Refusal(
        passed_over() or [f"{recipe.name}: a variant must be named"],
        hint or f"gfxsmith show {recipe.name} lists what it needs",
    )


def _nearest(misfits: list[Misfit], ground: Ground) -> list[str]:
    """Of variants that share a name, as one for each ROCm does, only the nearest is of interest."""

    def holds(when: When, *keys: str) -> bool:
        return not any(ground.unmet(When().model_copy(update={k: getattr(when, k) for k in keys})))

    for_archs = [misfit for misfit in misfits if holds(misfit[0], "arch", "family", "features")]
    if for_archs and len(misfits) == 1:
        return misfits[0][1]
    for_rocm = [misfit for misfit in for_archs if holds(misfit[0], "rocm")]
    if for_archs and not for_rocm:
        ranges = dict.fromkeys(when.rocm for when, _ in for_archs)
        return [f"for these archs it needs rocm {' or '.join(ranges)}"]
    if not for_archs:  # the stack does not matter, so every stack gets the same words
        widest = max(misfits, key=lambda misfit: len(misfit[0].arch))[0]
        return list(ground.unmet(widest.model_copy(update={"rocm": "", "torch": "", "python": ""})))
    return list(dict.fromkeys(text for _, problems in for_rocm for text in problems))


def _problems(
    recipe: Recipe, variant: Variant, wanted: Wanted, ground: Ground, models: tuple[ModelNeeds, ...]
) -> Iterator[str]:
    if misfits := list(ground.unmet(variant.when)):
        yield from misfits
        return
    stack = ground.stack
    if variant.from_stack and not (
        stack and (recipe.name in stack.bundled or stack.requirement_of(recipe.name))
    ):
        yield "the stack does not have it"
    if variant.package and stack and recipe.name in stack.packages and _has_stacked(recipe):
        yield "the stack has its own"
    version = ground.version_of(recipe, variant)
    if version and not wanted.allows(version):
        yield f"its version is {version}, not {wanted.versions}"
    yield from cannot_compute(variant, models)


def _has_stacked(recipe: Recipe) -> bool:
    return any(variant.from_stack for variant in recipe.variants)
