"""Describes an installed environment in the terms of a uv project: indexes, pins and wheels."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.base.files import json_digest, read_text_or_empty
from gfxsmith.base.http import Net
from gfxsmith.base.urls import redact, without_login
from gfxsmith.catalog.catalog import TORCH, Catalog
from gfxsmith.catalog.stack import Stack, for_archs
from gfxsmith.environment import torch_guard
from gfxsmith.environment.activation import DIRECTORIES_MODULE, directories_pth, variables_pth
from gfxsmith.environment.environment import Environment, InstalledComponent, installed_components
from gfxsmith.environment.record import Installed, Record
from gfxsmith.export.uv_pyproject import UvSetup, on_this_platform
from gfxsmith.operations.installed_stack import installed_stack
from gfxsmith.packages.dependencies import Dependency, dependency_owners
from gfxsmith.packages.exported import INDEX_PREFIX, OTHER_PLATFORMS
from gfxsmith.packages.interpreter import Interpreter

START_UP = "gfxsmith-start-up"
_STACK_INDEX = f"{INDEX_PREFIX}rocm"


def describe(
    environment: Environment,
    catalog: Catalog,
    net: Net,
    emit: Sink,
    *,
    wheels: Collection[PurePath],
    own: Collection[str],
    required: Collection[str],
) -> UvSetup:
    """Describe an environment.

    `wheels` are paths in the project, `own` names its packages, and `required` what they need.
    """
    python, record = environment.python, environment.record
    assert record is not None
    stack = installed_stack(environment, record.archs, catalog)
    components = list(installed_components(environment, catalog).values())
    versions = _stack_versions(stack, python, record, catalog) if stack else {}
    pending, constraints, overrides = _companions(stack, python, record.archs)
    indexes: dict[str, dict[str, object]] = {}
    if stack and versions:
        indexes[_STACK_INDEX] = _index(stack.index, TORCH, net, emit, flat=stack.flat)
    sources = {name: {"index": _STACK_INDEX} for name in (*versions, *pending) if indexes}
    for each in components:
        for name, url in each.variant.indexes.items() if each.variant else ():
            if (found := python.find([name])) and found.name not in sources:
                title = f"{INDEX_PREFIX}{each.name}-{json_digest(url)[:4]}"
                address = stack.index if stack and url == "stack" else url
                indexes[title] = _index(address, name, net, emit)
                sources[found.name], versions[found.name] = {"index": title}, found.version
    built = {parse_wheel_filename(path.name)[0]: path for path in wheels}
    for name, path in built.items():
        # With a flat index in place of paths, uv.lock would have this directory's whole path.
        sources[name] = {"path": str(path)}
        versions[name] = str(parse_wheel_filename(path.name)[1])
    if reason := next(_beyond_uv(components, python, record), None):
        fix = "run gfxsmith install --into .venv there once"
        emit(WarningEvent(f"in a .venv that uv makes, {reason}; {fix}"))
    for each in components:
        _warn_of_another_build(each.installed, own, emit)
    lines = [f"{name}=={version}" for name, version in sorted(versions.items())]
    lines += _ordinary(components, python, {*versions, *own})
    return UvSetup(
        indexes=indexes,
        sources=sources,
        versions=versions,
        pythons=_pythons(stack, python, wheels),
        requirements=list(dict.fromkeys(map(on_this_platform, lines))),
        constraints=constraints if _STACK_INDEX in indexes else (),
        overrides=overrides if _STACK_INDEX in indexes else (),
        exclusions=list(_exclusions(components, python, record, catalog, own, required)),
        unisolated=[n for c in components if (n := c.installed.distribution) and n in own],
    )


def _warn_of_another_build(kept: Installed, own: Collection[str], emit: Sink) -> None:
    """Say where uv will not install what gfxsmith has: the project itself, and editables."""
    if not (extension := kept.extension):
        return
    if kept.distribution in own and extension.has_cuda:
        text = f"uv builds {extension.name} itself, without gfxsmith's changes for CUDA projects"
        emit(WarningEvent(f"{text}; after uv sync, install it with gfxsmith again if that fails"))
    elif kept.distribution not in own and extension.editable:
        emit(WarningEvent(f"uv sync installs {extension.name} as a wheel, which is not editable"))


def _stack_versions(
    stack: Stack, python: Interpreter, record: Record, catalog: Catalog
) -> dict[str, str]:
    """List the stack's installed packages with those that they need, such as the device code.

    uv ties only the names in the project's own file to an index, so each is listed.
    """
    wanted = (for_archs(text, record.archs) for text in (*stack.packages.values(), *stack.pins))
    roots = [Dependency(each.name, each.extras) for each in wanted]
    roots += map(Dependency, stack.listed)
    needed = dependency_owners(python, ((root, "") for root in roots), ignored={})
    of_torch = {n for recipe in catalog.torch_companions() for n in torch_guard.names_of(recipe)}
    return {
        name: python.distributions[name].version
        for name in needed
        if stack.is_owner_of(name) or name in of_torch
    }


def _companions(
    stack: Stack | None, python: Interpreter, archs: tuple[str, ...]
) -> tuple[list[str], list[str], list[str]]:
    """Hold the stack's other packages to it, for when `uv add` brings one in.

    Return their names, constraints and overrides. Only an override can add the device extras.
    """
    names: list[str] = []
    constraints: list[str] = []
    overrides: list[str] = []
    for pin in (for_archs(text, archs) for text in (stack.pins if stack else ())):
        if python.find([name := canonicalize_name(pin.name)]) or not pin.specifier:
            continue
        # AMD's extra device-ARCH of a package requires amd-PACKAGE-device-ARCH, at its version.
        devices = [f"amd-{name}-{extra}" for extra in sorted(pin.extras)]
        names += [name, *devices]
        constraints += (on_this_platform(f"{each}{pin.specifier}") for each in devices or [name])
        if devices:
            overrides += [on_this_platform(str(pin)), f"{name} ; {OTHER_PLATFORMS}"]
    return names, constraints, overrides


def _index(
    url: str | None, name: str, net: Net, emit: Sink, *, flat: bool = False
) -> dict[str, object]:
    """Return an index's table, with the user's mirror if that can be written without a secret."""
    if not url:
        raise UsageError(
            f"no index is known that has this environment's {name}",
            hint="install one of gfxsmith's stacks, or describe yours in gfxsmith.toml",
        )
    mirrored = net.mirrored(url)
    safe = [each for each in map(without_login, (mirrored, url)) if redact(each) == each]
    if not safe:
        raise UsageError(
            f"the index {redact(url)} may have a secret in its address, which is never written",
            hint="give it an address without one, and keep the login in ~/.netrc",
        )
    if safe[0] != without_login(mirrored):
        emit(WarningEvent(f"your mirror's address may have a secret, so uv will use {safe[0]}"))
    elif safe[0] != mirrored:
        emit(WarningEvent(f"the login of {safe[0]} is not written; uv reads one from ~/.netrc"))
    return {"url": safe[0], "format": "flat"} if flat else {"url": safe[0]}


def _ordinary(
    components: list[InstalledComponent], python: Interpreter, listed: Collection[str]
) -> Iterator[str]:
    """Yield what else `uv sync` must not remove: components from PyPI, their needs, and pip."""
    for each in components:
        kept, package = each.installed, each.variant and each.variant.package
        if kept.distribution and not kept.key and kept.distribution not in listed:
            is_same = package and canonicalize_name(Requirement(package).name) == kept.distribution
            yield package if package and is_same else kept.distribution
        yield from map(without_login, (*kept.requires, *(kept.listed or ())))
    if python.find(["pip"]):
        yield "pip"


def _exclusions(
    components: list[InstalledComponent],
    python: Interpreter,
    record: Record,
    catalog: Catalog,
    own: Collection[str],
    required: Collection[str],
) -> Iterator[str | Mapping[str, object]]:
    """Yield what was dropped, other builds of what is installed, and ignored requirements."""
    recipes = [catalog.recipes[each.name] for each in components if each.variant]
    names = set(record.dropped)
    for recipe in (*recipes, *catalog.torch_companions()):
        if python.find(alternatives := torch_guard.names_of(recipe)):
            served = (name for name in required if catalog.recipes.named(name) is recipe)
            names |= {*alternatives, *served} - python.distributions.keys()
    yield from sorted(names)
    ignored = dict(record.ignored)
    for each in components:
        if each.variant and each.variant.run.ignore and each.installed.distribution:
            ignored[each.installed.distribution] = each.variant.run.ignore
    for name, needs in sorted(ignored.items()):
        if needs and name not in own:
            yield {"package": {"name": name}, "dependencies": list(needs)}


def _pythons(stack: Stack | None, python: Interpreter, wheels: Collection[PurePath]) -> list[str]:
    """List the stack's Pythons, or only the environment's if a wheel was compiled for that."""
    is_compiled = any("py3-none-" not in path.name for path in wheels)
    if is_compiled or not (stack and python.version in stack.python):
        return [python.version]
    return sorted(stack.python, key=Version)


def start_up_wheel(python: Interpreter, record: Record) -> dict[str, bytes]:
    """Pack the .pth lines that suit any machine, for a venv that uv makes. Return it by file name.

    Its file sorts after an environment's own, whose variables therefore win.
    """
    paths = [f"{path}\n" for kept in record.components.values() for path in kept.paths]
    loading = [text for text in _loading_rocm(python) if "'/" not in text]
    module = "gfxsmith_start_up"
    pointing = directories_pth(record.directories, f"{module}_directories")
    lines = [variables_pth(record.variables), pointing, *paths]
    lines += (text.replace("_gfxsmith_rocm", module) for text in loading)
    if not any(lines):
        return {}
    files = {f"{module}.pth": "".join(lines)}
    if loading:
        files[f"{module}.py"] = read_text_or_empty(python.purelib / "_gfxsmith_rocm.py")
    if pointing:
        script = python.purelib / f"{DIRECTORIES_MODULE}.py"
        files[f"{module}_directories.py"] = read_text_or_empty(script)
    version = f"0+g{json_digest(files)[:8]}"
    info = f"{module}-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {START_UP}\nVersion: {version}\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    listed = "".join(_record_row(name, text.encode()) for name, text in files.items())
    files[f"{info}/RECORD"] = f"{listed}{info}/RECORD,,\n"
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            member = zipfile.ZipInfo(name)  # with a fixed date, so that the bytes are the same
            member.external_attr = 0o100644 << 16
            archive.writestr(member, text)
    return {f"{module}-{version}-py3-none-any.whl": packed.getvalue()}


def _record_row(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"


def _loading_rocm(python: Interpreter) -> list[str]:
    return list(map(read_text_or_empty, sorted(python.purelib.glob("gfxsmith-rocm-*.pth"))))


def _beyond_uv(
    components: list[InstalledComponent], python: Interpreter, record: Record
) -> Iterator[str]:
    """Say what gfxsmith does to an environment that no package can do."""
    if record.compiler_variables or any("'/" in text for text in _loading_rocm(python)):
        yield "the components will not find this machine's ROCm"
    for each in components:
        for pattern in each.variant.delete if each.variant else ():
            if any(arch in pattern for arch in record.archs):
                yield f"{each.name} keeps {pattern}, which breaks it"
