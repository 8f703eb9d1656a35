"""Gathers what is known of each package in an environment, for an SBOM."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from email.message import Message
from importlib.metadata import PathDistribution
from typing import cast

from gfxsmith.api.catalog import catalog
from gfxsmith.api.target import Target, open_target
from gfxsmith.binaries.scan import scan
from gfxsmith.builder.key import made_from
from gfxsmith.config.settings import Settings
from gfxsmith.events import Caution, Sink, discard
from gfxsmith.export.origins import noted_by_installer, pinned_by_lock
from gfxsmith.export.sbom import Json, Origin, Package, cyclonedx
from gfxsmith.fetch.packages import name_of
from gfxsmith.files import json_digest
from gfxsmith.install import keeping
from gfxsmith.install.requirements import needs_of
from gfxsmith.locks.files import read_earlier
from gfxsmith.model.catalog import Catalog
from gfxsmith.model.index import PYPI
from gfxsmith.model.interpreter import Distribution, Interpreter
from gfxsmith.model.pins import Pin, identity_of
from gfxsmith.model.plan import Action, Step
from gfxsmith.model.recipe import Recipe
from gfxsmith.model.record import Installed, Record
from gfxsmith.model.template import option_text
from gfxsmith.redact import redacted


def sbom(settings: Settings, emit: Sink = discard) -> Json:
    """It lists what is there now. The record speaks only for packages that are still its own."""
    target = open_target(settings, emit)
    python, record = target.python, target.record or Record(archs=())
    known, pins = catalog(settings, target.record), _pins(settings, record)
    archs = _archs(python, emit)
    packages = [
        _package(found, python, record, known, pins.get(name), archs[name])
        for name, found in sorted(python.distributions.items())
    ]
    epoch = settings.environ.get("SOURCE_DATE_EPOCH", "").strip()
    is_fixed = epoch.isdecimal() and len(epoch) <= 11
    now = datetime.fromtimestamp(int(epoch), UTC) if is_fixed else datetime.now(UTC)
    document = cyclonedx(packages, python.full_version, list(_facts(target, record)), now)
    return cast(Json, redacted(document))


def _package(
    found: Distribution,
    python: Interpreter,
    record: Record,
    known: Catalog,
    pin: Pin | None,
    archs: set[str],
) -> Package:
    installed, needs = PathDistribution(found.metadata), set(_needs(python, found))
    is_ours = keeping.is_ours(found, record.ours)
    origin = pinned_by_lock(installed, pin) if pin and is_ours else noted_by_installer(installed)
    stack = known.stacks.get(record.stack or "")
    if is_ours and stack and found.name in record.stack_distributions:
        origin = replace(origin, index=origin.index or stack.index)
    facts = [("arch", arch) for arch in sorted(archs)]
    asked, licence = found.name in map(name_of, record.packages), ""
    for name, kept in record.components.items():
        if (kept.distribution, kept.version) != (found.name, found.version):
            continue
        recipe = known.recipes.get(name)
        asked, licence = asked or bool(kept.asked), recipe.heading.license if recipe else ""
        needed = (record.components.get(other) for other in kept.needs or ())
        needs |= {each.distribution for each in needed if each and each.distribution}
        needs |= set(map(name_of, kept.listed or ()))
        facts += [("component", name), *([("variant", kept.variant)] if kept.variant else [])]
        facts += [(f"option:{key}", option_text(value)) for key, value in kept.options.items()]
        origin = _built(kept, recipe) if kept.key else origin
    metadata, edges = cast(Message, installed.metadata), frozenset(needs)
    return Package(found.name, found.version, metadata, origin, edges, asked, licence, facts)


def _built(kept: Installed, recipe: Recipe | None) -> Origin:
    """The recipe tells the source only if it has not changed since the build."""
    origin = Origin(kept.sha256, commit=kept.commit)
    for variant in recipe.variants if recipe else ():
        assert recipe is not None
        step = Step(recipe, variant, None, Action.BUILT, "", options=kept.options)
        inputs = made_from(replace(step, commit=kept.commit))
        if (source := variant.source) and json_digest(inputs) == kept.made_from:
            url = source.git or source.url or (source.sdist and f"{PYPI}/{source.sdist}/")
            return Origin(kept.sha256, url, source.commit or kept.commit, source.sha256)
    return origin


def _needs(python: Interpreter, found: Distribution) -> Iterator[str]:
    """No installer notes the extras that it was asked for, so one counts if all of it is there."""
    yield from (name for name, _ in needs_of(python, found))
    for extra in PathDistribution(found.metadata).metadata.get_all("Provides-Extra") or ():
        names = {name for name, _ in needs_of(python, found, extra)}
        if names <= python.distributions.keys():
            yield from names


def _pins(settings: Settings, record: Record) -> dict[str, Pin]:
    """Those of the project's lock that the environment was installed from."""
    locks = read_earlier(settings.project) if record.pins else None
    pins = {pin["name"]: pin for pin in locks.pins} if locks else {}
    return {
        n: pin for n, pin in pins.items() if record.pins.get(n) == json_digest(identity_of(pin))
    }


def _archs(python: Interpreter, emit: Sink) -> Mapping[str, set[str]]:
    """By the device code in each distribution's own files."""
    archs: defaultdict[str, set[str]] = defaultdict(set)
    for site in {found.metadata.parent for found in python.distributions.values()}:
        inspection = scan(site)
        for damaged in inspection.damaged:
            emit(Caution(f"the SBOM lacks the archs of one file: {damaged.message}"))
        code = {file.path: file.targets for file in inspection.files}
        for found in python.distributions.values():
            if code and found.metadata.parent == site:
                files = map(str, PathDistribution(found.metadata).files or ())
                archs[found.name].update(*(code.get(file, ()) for file in files))
    return archs


def _facts(target: Target, record: Record) -> Iterator[tuple[str, str]]:
    yield from (("arch", arch) for arch in record.archs)
    if record.stack:
        yield "stack", record.stack
    if target.python.torch and target.python.torch.hip:
        yield "hip", target.python.torch.hip
