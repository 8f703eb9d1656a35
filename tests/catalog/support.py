"""Which component fits which arch and stack, worked out from the data without the resolver."""

from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gfxsmith.catalog.load import load_catalog

CATALOG = load_catalog()
ARCHS = [*CATALOG.archs.rows, *CATALOG.archs.unrated]
USUAL_STACKS = [name for name, stack in CATALOG.stacks.items() if not stack.by_version]
ANY_PYTHON = ("3.10", "3.11", "3.12", "3.13", "3.14")


def spellings():
    """Each component as it can be asked for: bare, and with each variant."""
    for name, recipe in CATALOG.recipes.items():
        yield name
        yield from (f"{name}[{variant}]" for variant in recipe.variant_names)


def obstacles(spelling, arch, stack_name):
    """Nothing if it fits. Otherwise, words of which a refusal must have at least one."""
    name, _, variant = spelling.removesuffix("]").partition("[")
    stack = CATALOG.stacks[stack_name] if uses_a_stack(name) else None
    if stack and stack.archs and arch not in stack.archs:
        return {f"no build for {arch}"}
    if stack and name in stack.bundled:
        return {"only inside torch's wheel"}
    pythons = (stack and stack.python) or ANY_PYTHON
    found = [_obstacles(name, variant, arch, stack and stack.name, python) for python in pythons]
    return set().union(*found) if all(found) else set()


@cache
def uses_a_stack(name):
    for variant in CATALOG.recipe(name).variants:
        is_bound = variant.when.rocm or variant.when.torch or "stack" in variant.indexes.values()
        compiles = "hip" in (variant.build.compiler, variant.run.compiler)
        if variant.from_stack or is_bound or compiles:
            return True
        if any(map(uses_a_stack, variant.needs + variant.wants)):
            return True
    return False


@cache
def _obstacles(name, asked, arch, stack_name, python):
    """The first variant whose own conditions hold is the one, and all that it needs must fit."""
    recipe, stack, found = CATALOG.recipe(name), CATALOG.stacks.get(stack_name), set()
    in_stack = stack and (stack.requirement_of(name) or name in stack.bundled)
    for variant in recipe.variants:
        if variant.name != asked if asked else variant.by_name:
            continue
        own = set(_unmet(variant.when, CATALOG.archs.info(arch), stack, python))
        if variant.from_stack and not in_stack:
            own.add("the stack does not have it")
        if not own:
            needs = (_obstacles(need, "", arch, stack_name, python) for need in variant.needs)
            return frozenset().union(*needs)
        found |= own
    return frozenset(found or {"a variant must be named"})


def _unmet(when, arch, stack, python):
    if when.arch and arch.name not in when.arch:
        yield f"not {arch.name}"
    if (when.family and arch.family not in when.family) or arch.family in when.not_family:
        yield f"{arch.name} is {arch.family or 'of no known family'}"
    if not arch.feature_names.issuperset(when.features):
        yield f"which {arch.name} lacks"
    versions = {
        "python": python,
        "rocm": stack and stack.rocm,
        "torch": stack and _torch(stack.name),
    }
    for key, version in versions.items():
        if (wanted := getattr(when, key)) and not _within(version, wanted):
            yield f"needs {key} {wanted}"


@cache
def _torch(stack_name):
    (pin,) = Requirement(
        CATALOG.stacks[stack_name].packages["torch"].replace("{devices}", "")
    ).specifier
    return pin.version


@cache
def _within(version, wanted):
    return bool(version) and Version(version).base_version in SpecifierSet(wanted)
