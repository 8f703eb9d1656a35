"""The recipes and the stack under which a lock is followed."""

from collections.abc import Collection
from dataclasses import replace

from gfxsmith.api.catalog import catalog
from gfxsmith.catalog.load import load_catalog
from gfxsmith.catalog.recipes import read_recipe
from gfxsmith.config.settings import Settings
from gfxsmith.locks.recipes import is_carried_as_it_is, unpacked
from gfxsmith.model.catalog import Catalog
from gfxsmith.model.lock import Lock, LockedStep
from gfxsmith.model.recipe import Option, Source, Variant, When
from gfxsmith.model.record import Record
from gfxsmith.model.stack import Stack

# Stands for the stack among the names of recipes, none of which can have a space.
STACK = "the stack"


def catalog_of_lock(
    lock: Lock, settings: Settings, record: Record | None
) -> tuple[Catalog, set[str]]:
    """Put what the lock carries in place of what is shipped or missing.

    The user's own recipes and stack stay, so that an edit makes the lock stale. They are named too.
    """
    known, store = catalog(settings, record), settings.data_dir / "locked-recipes"
    there = {s.name: known.recipes[s.name] for s in lock.steps if s.name in known.recipes}
    own = {n for n, r in there.items() if not (r.bundled or r.folder.is_relative_to(store))}
    carried = {}
    for name, locked in lock.recipes.items():
        if name not in own and not (name in there and is_carried_as_it_is(locked, there[name])):
            folder = unpacked(name, locked, settings.bundle, store)
            carried[name] = read_recipe(
                folder, known.archs, bundled=not locked.own, lacks_source=locked.own
            )
            for source in (v.source for v in carried[name].variants if v.source and locked.own):
                if not (folder / (source.path or "")).exists():  # later commands read it again
                    (folder / (source.path or "")).mkdir(parents=True)
    stacks, name = dict(known.stacks), lock.stack or ""
    if name in stacks and stacks[name] != load_catalog().stacks.get(name):
        own.add(STACK)
    elif lock.stack_definition:
        stacks[name] = lock.stack_definition.model_copy(update={"name": name})
    return replace(known, recipes=known.recipes.replacing(carried), stacks=stacks), own


def fitted_to_lock(known: Catalog, lock: Lock, own: Collection[str]) -> tuple[Catalog, set[str]]:
    """Bend the catalog to what a lock says of each step, and name the steps that this is done for.

    A lock of format 1 carries no recipes. It needs none for a package or a pinned wheel.
    """
    names, recipes = {step.name for step in lock.steps}, {}
    for step in lock.steps:
        if step.name in known.recipes and step.name not in own:
            recipe = known.recipes[step.name]
            variants = [v for v in recipe.variants if v.name == step.variant] or [
                recipe.variants[0]
            ]
            if step.wheel or step.requirement or not all(variant.source for variant in variants):
                anywhere = variants[0].model_copy(update={"when": When()})
                fitted = [_variant(each, step, names) for each in (*variants, anywhere)]
                others = (v for v in recipe.variants if v.name != step.variant)
                recipes[step.name] = replace(recipe, variants=(*fitted, *others))
    stacks, excused = dict(known.stacks), set(recipes)
    if STACK not in own:
        excused.add(STACK)
        if lock.stack in stacks:
            stacks[lock.stack] = _stack(stacks[lock.stack], lock)
    return replace(known, recipes=known.recipes.replacing(recipes), stacks=stacks), excused


def _variant(variant: Variant, step: LockedStep, names: Collection[str]) -> Variant:
    options = dict(variant.options)
    for key, value in step.options.items():
        options[key] = options.get(key, Option(default=value)).model_copy(update={"default": value})
    changes: dict[str, object] = {
        "name": step.variant,
        "by_name": False,
        "options": options,
        "conflicts": {},
        "needs": tuple(name for name in variant.needs if name in names),
        "wants": tuple(name for name in variant.wants if name in names),
    }
    if step.wheel:
        changes |= {"source": variant.source or Source(path="."), "package": None}
    elif step.requirement and not variant.from_stack:
        changes |= {"source": None, "package": step.requirement}
    return variant.model_copy(
        update=changes | ({} if variant.from_stack else {"version": step.version})
    )


def _stack(stack: Stack, lock: Lock) -> Stack:
    locked = {
        s.name: s.requirement for s in lock.steps if s.requirement and s.name in stack.packages
    }
    changes = {"packages": {**stack.packages, **locked}, "archs": (), "python": ()}
    return stack.model_copy(update=changes)
