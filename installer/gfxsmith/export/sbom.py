"""Describes an environment's packages, and where each came from, as a CycloneDX 1.6 SBOM."""

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.message import Message
from importlib.metadata import PathDistribution, version
from typing import Any, cast
from urllib.parse import quote, unquote, urlsplit

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.tags import parse_tag
from packaging.utils import parse_wheel_filename

from gfxsmith.base.events import Sink, WarningEvent, discard
from gfxsmith.base.files import json_digest
from gfxsmith.base.urls import PYPI, public_url, redacted
from gfxsmith.binaries.scan import scan
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.recipe import Recipe, option_text
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.record import Installed, Record
from gfxsmith.lockfile.files import read_earlier
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.environments import open_environment
from gfxsmith.packages import dependencies
from gfxsmith.packages.dependencies import needs_of
from gfxsmith.packages.interpreter import Distribution, Interpreter
from gfxsmith.packages.pylock import Pin, identity_of
from gfxsmith.packages.stack_index import name_of
from gfxsmith.planner.key import made_from
from gfxsmith.planner.plan import Action, Step

Json = dict[str, Any]
Facts = Sequence[tuple[str, str]]
_ROOT, _PYTHON = "environment", "python"
# A longer `License` field holds the licence's text, not its name.
_LONGEST_NAME = 100


@dataclass(frozen=True, slots=True)
class Origin:
    """Where an installed package came from.

    `sha256` is that of the installed wheel. `url` is the wheel's, or else its source's: a
    repository if there is a `commit`, and a source archive if there is a `source_sha256`.
    """

    sha256: str | None = None
    url: str | None = None
    commit: str | None = None
    source_sha256: str | None = None
    index: str | None = None
    is_published: bool = True


@dataclass(frozen=True, slots=True)
class SbomPackage:
    """One package of the SBOM. `needs` has canonical names, and `licence` is from the recipe."""

    name: str
    version: str
    metadata: Message
    origin: Origin
    needs: frozenset[str]
    asked: bool
    licence: str
    facts: Facts

    @property
    def purl(self) -> str:
        index = public_url(self.origin.index)
        where = f"?repository_url={quote(index, safe=':')}" if index else ""
        kind = "pypi" if self.origin.is_published else "generic"  # PyPI may have a namesake
        return f"pkg:{kind}/{quote(self.name)}@{quote(self.version, safe='')}{where}"


def cyclonedx(packages: Sequence[SbomPackage], python: str, facts: Facts, now: datetime) -> Json:
    """Build the CycloneDX document. Its serial number is derived from its contents."""
    purls = {package.name: package.purl for package in packages}
    needed = {name for package in packages for name in package.needs - {package.name}}
    top = [p.purl for p in packages if p.asked or p.name not in needed]
    edges = {_ROOT: [_PYTHON, *top], _PYTHON: []} | {
        p.purl: [purls[name] for name in sorted(p.needs - {p.name}) if name in purls]
        for p in packages
    }
    interpreter = {"bom-ref": _PYTHON, "type": "platform", "name": "python", "version": python}
    tool = {"type": "application", "name": "gfxsmith", "version": version("gfxsmith")}
    whole = {"bom-ref": _ROOT, "type": "application", "name": _ROOT}
    body = {
        "version": 1,
        "metadata": {
            "timestamp": now.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "tools": {"components": [tool]},
            "component": _without_empty(whole | {"properties": _properties(facts)}),
        },
        "components": [interpreter, *map(_component, packages)],
        "dependencies": [{"ref": ref, "dependsOn": others} for ref, others in edges.items()],
    }
    serial = uuid.uuid5(uuid.NAMESPACE_OID, json_digest(body))
    return {"bomFormat": "CycloneDX", "specVersion": "1.6", "serialNumber": serial.urn, **body}


def _component(package: SbomPackage) -> Json:
    origin = package.origin
    return _without_empty(
        {
            "bom-ref": package.purl,
            "type": "library",
            "name": package.name,
            "version": package.version,
            "description": package.metadata.get("Summary"),
            "purl": package.purl,
            "hashes": _hashes(origin.sha256),
            "licenses": _licences(package),
            "externalReferences": list(_references(origin)),
            "pedigree": origin.commit and {"commits": [{"uid": origin.commit}]},
            "properties": _properties(package.facts),
        }
    )


def _licences(package: SbomPackage) -> list[Json]:
    """An SPDX expression where there is one; else the names that the package gives."""
    metadata = package.metadata
    field = (metadata.get("License") or "").strip()
    for text in (metadata.get("License-Expression"), field, package.licence):
        with suppress(InvalidLicenseExpression):
            return [{"expression": canonicalize_license_expression(text or "")}]
    classifiers = (c for c in metadata.get_all("Classifier") or () if c.startswith("License ::"))
    names = {text.rpartition("::")[2].strip() for text in classifiers} - {"OSI Approved"}
    if not names:
        names = {t for t in (field, package.licence) if len(t) <= _LONGEST_NAME and "\n" not in t}
    return [{"license": {"name": name}} for name in sorted(names - {"", "UNKNOWN"})]


def _references(origin: Origin) -> Iterator[Json]:
    if url := public_url(origin.url):
        kind = "source-distribution" if origin.source_sha256 else "distribution"
        hashes = _hashes(origin.source_sha256)
        yield _without_empty(
            {"type": "vcs" if origin.commit else kind, "url": url, "hashes": hashes}
        )


def _hashes(sha256: str | None) -> list[Json]:
    return [{"alg": "SHA-256", "content": sha256}] if sha256 else []


def _properties(facts: Iterable[tuple[str, str]]) -> list[Json]:
    return [{"name": f"gfxsmith:{name}", "value": value} for name, value in facts]


def _without_empty(table: Json) -> Json:
    return {key: value for key, value in table.items() if value}


def sbom(settings: Settings, emit: Sink = discard) -> Json:
    """List what is installed now. The record is used only for packages that still match it."""
    target = open_environment(settings, emit)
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
) -> SbomPackage:
    installed, needs = PathDistribution(found.metadata), set(_needs(python, found))
    is_ours = dependencies.is_ours(found, record.ours)
    origin = pinned_by_lock(installed, pin) if pin and is_ours else noted_by_installer(installed)
    stack = known.stacks.get(record.stack or "")
    if is_ours and stack and found.name in record.stack_distributions:
        origin = replace(origin, index=origin.index or stack.index)
    facts = [("arch", arch) for arch in sorted(archs)]
    asked, licence = found.name in map(name_of, record.packages), ""
    for name, component in record.components.items():
        if (component.distribution, component.version) != (found.name, found.version):
            continue
        recipe = known.recipes.get(name)
        asked, licence = asked or bool(component.asked), recipe.heading.license if recipe else ""
        needed = (record.components.get(other) for other in component.needs or ())
        needs |= {each.distribution for each in needed if each and each.distribution}
        needs |= set(map(name_of, component.listed or ()))
        facts += [
            ("component", name),
            *([("variant", component.variant)] if component.variant else []),
        ]
        facts += [(f"option:{key}", option_text(value)) for key, value in component.options.items()]
        origin = _built_origin(component, recipe) if component.key else origin
        if component.extension and not component.extension.is_from_index:
            origin = replace(origin, is_published=False)
    metadata, edges = cast(Message, installed.metadata), frozenset(needs)
    return SbomPackage(found.name, found.version, metadata, origin, edges, asked, licence, facts)


def _built_origin(component: Installed, recipe: Recipe | None) -> Origin:
    """The recipe tells the source only if it has not changed since the build."""
    origin = Origin(component.sha256, commit=component.commit)
    for variant in (v.as_installed(component.version) for v in recipe.variants) if recipe else ():
        assert recipe is not None
        step = Step(recipe, variant, None, Action.BUILT, "", options=component.options)
        inputs = made_from(replace(step, commit=component.commit))
        if (source := variant.source) and json_digest(inputs) == component.made_from:
            url = source.git or source.url or (source.sdist and f"{PYPI}/{source.sdist}/")
            return Origin(component.sha256, url, source.commit or component.commit, source.sha256)
    return origin


def _needs(python: Interpreter, found: Distribution) -> Iterator[str]:
    """List its dependencies. No installer records extras, so one counts if fully installed."""
    yield from (name for name, _ in needs_of(python, found))
    for extra in PathDistribution(found.metadata).metadata.get_all("Provides-Extra") or ():
        names = {name for name, _ in needs_of(python, found, extra)}
        if names <= python.distributions.keys():
            yield from names


def _pins(settings: Settings, record: Record) -> dict[str, Pin]:
    """Return the pins of the project's lock that the environment was installed from."""
    locks = read_earlier(settings.project) if record.pins else None
    pins = {pin["name"]: pin for pin in locks.pins} if locks else {}
    return {
        n: pin for n, pin in pins.items() if record.pins.get(n) == json_digest(identity_of(pin))
    }


def _archs(python: Interpreter, emit: Sink) -> Mapping[str, set[str]]:
    """Find each distribution's archs from the device code in its own files."""
    archs: defaultdict[str, set[str]] = defaultdict(set)
    for site in {found.metadata.parent for found in python.distributions.values()}:
        inspection = scan(site)
        for damaged in inspection.damaged:
            emit(WarningEvent(f"the SBOM lacks the archs of one file: {damaged.message}"))
        code = {file.path: file.targets for file in inspection.files}
        for found in python.distributions.values():
            if code and found.metadata.parent == site:
                files = map(str, PathDistribution(found.metadata).files or ())
                archs[found.name].update(*(code.get(file, ()) for file in files))
    return archs


def _facts(target: Environment, record: Record) -> Iterator[tuple[str, str]]:
    yield from (("arch", arch) for arch in record.archs)
    if record.stack:
        yield "stack", record.stack
    if target.python.torch and target.python.torch.hip:
        yield "hip", target.python.torch.hip


def noted_by_installer(installed: PathDistribution) -> Origin:
    """Read the origin from direct_url.json, which packages from an index do not have."""
    try:
        noted = json.loads(installed.read_text("direct_url.json") or "{}")
        url, commit = noted.get("url", ""), noted.get("vcs_info", {}).get("commit_id")
        sha256 = noted.get("archive_info", {}).get("hashes", {}).get("sha256", "")
        sha256 = sha256 if re.fullmatch(r"[0-9a-f]{64}", sha256) else None
        is_wheel = urlsplit(url).path.endswith(".whl")
    except (ValueError, AttributeError, TypeError):
        return Origin()
    return Origin(sha256, url) if is_wheel else Origin(None, url, commit, sha256)


def pinned_by_lock(installed: PathDistribution, pin: Pin) -> Origin:
    """Read the origin from a pin. Of its files, the installed wheel is identified by its tags."""
    if "vcs" in pin:
        return Origin(url=pin["vcs"].get("url"), commit=pin["vcs"]["commit-id"])
    texts = re.findall(r"^Tag: *(\S+-\S+-\S+)", installed.read_text("WHEEL") or "", re.MULTILINE)
    tags = {tag for text in texts for tag in parse_tag(text)}
    wheels, other = pin.get("wheels", []), pin.get("archive") or pin.get("sdist")
    if len(wheels) > 1 or other:
        wheels = [wheel for wheel in wheels if parse_wheel_filename(_name(wheel))[3] == tags]
    index = pin.get("index")
    if len(wheels) == 1:
        return Origin(wheels[0]["hashes"].get("sha256"), wheels[0].get("url"), index=index)
    if not other or pin.get("wheels"):
        return Origin(index=index)
    url, sha256 = other.get("url"), other["hashes"].get("sha256")
    if _name(other).endswith(".whl"):
        return Origin(sha256, url, index=index)
    return Origin(url=url, source_sha256=sha256, index=index)


def _name(file: Pin) -> str:
    return str(file.get("name") or unquote(urlsplit(file.get("url", "")).path.rpartition("/")[2]))
