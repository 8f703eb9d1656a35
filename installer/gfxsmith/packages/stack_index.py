"""Resolves packages so that those which a stack owns come from its index, and only those.

PyPI has placeholders and CUDA builds under the same names, and a stack's index has stale copies of
ordinary packages. So neither index may simply be searched before the other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.http import HttpError, Net
from gfxsmith.base.urls import redact
from gfxsmith.cache.downloads import Downloads
from gfxsmith.catalog.catalog import TORCH
from gfxsmith.catalog.stack import Stack, for_archs, rocm_tag
from gfxsmith.packages.spec import Changes, InstallSpec
from gfxsmith.packages.uv import Uv


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def not_hosted(net: Net, stack: Stack | None, names: Iterable[str]) -> frozenset[str]:
    """Return the names that match the stack's patterns, but that its index does not have."""
    if not (stack and stack.index) or stack.flat or net.offline:
        return frozenset()
    lacking = set()
    for name in set(filter(stack.is_owner_of, names)).difference(stack.listed):
        try:
            net.get(f"{stack.index.rstrip('/')}/{name}/")
        except HttpError as error:
            if error.status not in (403, 404):
                raise
            lacking.add(name)
    return frozenset(lacking)


class Resolver(Protocol):
    """What `tie_to_stack` resolves specs with."""

    def closure(self, spec: InstallSpec) -> Iterable[str]:
        """Name the packages that the spec depends on, looking at its index first."""

    def added(self, spec: InstallSpec, wheels_only: Sequence[str]) -> Iterable[str]:
        """Resolve the spec, and name what it would install."""


@dataclass(slots=True)
class DryRun:
    """Resolves for an environment without changing it. `changes` are those of the last spec."""

    uv: Uv
    python: Path
    changes: Changes = field(default_factory=lambda: Changes({}, {}))

    def closure(self, spec: InstallSpec) -> Iterable[str]:
        return self.uv.closure(self.python, spec)

    def added(self, spec: InstallSpec, wheels_only: Sequence[str]) -> Iterable[str]:
        self.changes = self.uv.changes(self.python, spec, wheels_only=wheels_only)
        return self.changes.added


def tie_to_stack(
    resolver: Resolver,
    spec: InstallSpec,
    stack: Stack | None,
    archs: Sequence[str],
    downloads: Downloads,
    unowned: frozenset[str] = frozenset(),
) -> InstallSpec:
    """Resolve a spec, and tie every package in it that the stack owns to the stack's index."""
    if not stack:
        resolver.added(spec, ())
        return spec

    def owned_among(names: Iterable[str]) -> frozenset[str]:
        return frozenset(filter(stack.is_owner_of, names)).difference(
            unowned, spec.excluded, spec.sources
        )

    pinned = (for_archs(text, archs) for text in (*stack.packages.values(), *stack.pins))
    pins: dict[str, str] = {canonicalize_name(pin.name): str(pin) for pin in pinned}
    if not stack.index:
        added = owned_among(resolver.added(spec, sorted(owned_among(pins))))
        if unavailable := sorted(added - _by_url(spec)) if stack.companions_of else []:
            raise _no_build(unavailable[0], stack, "no index is known for that torch")
        return spec
    exact = [text for text in spec.requirements if "==" in text]
    owned = owned_among(spec.names) - _by_url(spec)
    while True:
        if stack.companions_of:
            for name in owned & pins.keys() - {TORCH}:
                pins[name] = _companion(pins[name], stack, downloads)
        roots = [pins.get(name, name) for name in sorted(owned)]
        roots += (text for text in exact if name_of(text) in owned and text not in roots)
        own = replace(spec, index=stack.index, owned=owned, index_is_flat=stack.flat)
        if roots:
            alone = replace(own, requirements=roots, constraints=(), sources={}, hashes=())
            owned |= owned_among(resolver.closure(alone))
        requirements = list(dict.fromkeys([*spec.requirements, *roots, *sorted(owned)]))
        tied = replace(own, requirements=requirements, owned=owned)
        added = owned_among(resolver.added(tied, sorted(pins.keys() - owned)))
        if not (untied := added - owned - _by_url(spec)):
            return tied
        owned |= untied


def _by_url(spec: InstallSpec) -> set[str]:
    return {name_of(text) for text in spec.requirements if Requirement(text).url}


def _companion(text: str, stack: Stack, downloads: Downloads) -> str:
    """Choose the build that was published with an installed torch: it has the same ROCm tag."""
    assert stack.companions_of and stack.index
    wanted, torch = Requirement(text), Version(stack.companions_of)
    if "+" in str(wanted.specifier):
        return text
    try:
        links = downloads.listed(wanted.name, stack.index, flat=stack.flat)
    except HttpError as error:
        if error.status not in (403, 404):
            raise
        links = []
    versions = {parse_wheel_filename(each.name)[1] for each in links if each.name.endswith(".whl")}
    fitting = [
        version
        for version in wanted.specifier.filter(versions, prereleases=True)
        if rocm_tag(version) == rocm_tag(torch) and version.dev in (None, torch.dev)
    ]
    if not (fitting and wanted.specifier):
        raise _no_build(wanted.name, stack, f"{redact(stack.index)} has none")
    best = max(fitting, key=lambda each: (each.dev == torch.dev, each.micro == torch.micro, each))
    wanted.specifier = SpecifierSet(f"=={best}")
    return str(wanted)


def _no_build(name: str, stack: Stack, why: str) -> ResolveError:
    return ResolveError(
        f"{name} is needed in a ROCm build for torch {stack.companions_of}, and {why}",
        hint=f"install {name} from the same source as that torch, or use a managed environment",
    )
