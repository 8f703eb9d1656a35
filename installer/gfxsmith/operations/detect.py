"""Detects the GPUs and the driver, and chooses the archs to build for."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.base.events import Sink, WarningEvent, discard
from gfxsmith.config.settings import Settings
from gfxsmith.hardware.arch import ArchInfo, Default, Known, load_archs
from gfxsmith.hardware.features import Features
from gfxsmith.hardware.host import OVERRIDE, Detection, Driver, overridden_arch
from gfxsmith.hardware.selection import BUILD_VARIABLES

if TYPE_CHECKING:
    from gfxsmith.environment.record import Record


def detect(settings: Settings, emit: Sink = discard, *, saved: Path | None = None) -> Detection:
    """Detect this machine's GPUs, or those in the `saved` output of a tool such as rocminfo."""
    return _report(_find(settings, saved), settings, emit)


def features(arch: str) -> ArchInfo:
    """Look up one arch, by gfx name or product."""
    table = load_archs()
    found = table.parse([arch])
    if len(found) > 1:
        raise UsageError(f"{arch!r} names several archs", hint="ask for one at a time")
    return table.info(found[0].as_str())


def features_of(arch: str) -> Features:
    """Return the features of a gfx name or a product. An unknown arch has empty features."""
    return features(arch).features


def archs_for(
    settings: Settings, record: "Record | None", emit: Sink, *, installing: bool
) -> Detection:
    """Detect the GPUs, with the archs that an environment records in place of the machine's."""
    found = _find(settings, None)
    if record and not (installing and settings.arch):
        found = _under_override(found, record.variables)
    guess_is_replaced = installing and isinstance(found.arch, Known)
    if not record or settings.arch or (record.arch_is_default and guess_is_replaced):
        return _report(found, settings, emit)
    archs = ", ".join(record.archs)
    warnings = [text for text in found.warnings if text != found.why]
    why = "recorded in the environment"
    if record.arch_is_default:
        why = f"this environment was built for Default ({archs}), as no AMD GPU was found then"
        warnings.append(why)
    if overridden_arch(record.variables):
        why += f", which sets {OVERRIDE}={record.variables[OVERRIDE]}"
    if any(gpu.visible for gpu in found.gpus) and not set(found.build_for) <= set(record.archs):
        here = ",".join(found.build_for)
        warnings.append(
            f"this environment is built for {archs}, and this machine has {here}; "
            f"gfxsmith install --arch {here} COMPONENT builds it again"
        )
    recorded = replace(
        found, build_for=record.archs, arch=record.arch, why=why, warnings=(*warnings,)
    )
    return _report(recorded, settings, emit)


def driver_of(settings: Settings, *, here: bool = True) -> Driver:
    """Return the driver that the settings state, or else this machine's if the GPUs are `here`."""
    from gfxsmith.hardware.sysfs import read_driver

    found = read_driver(settings.sysroot or Path("/")) if here else Driver()
    version = _parse_version(
        settings.driver, "driver", "a release such as 30.30, or a module's 6.16.13"
    )
    kernel = _parse_version(
        settings.kernel, "kernel", "what uname -r prints, such as 6.8.0-60-generic"
    )
    return replace(found, version=version or found.version, kernel=kernel or found.kernel)


def _parse_version(text: str | None, option: str, what: str) -> str | None:
    if not text:
        return None
    # dkms and dpkg print amdgpu/6.16.13-2341068 and 1:6.16.13.30300400
    match = re.fullmatch(
        r"(?:amdgpu[/ -]|linux[ -]|\d:|v)?(\d{1,2}\.\d{1,3}\b[\w.+~-]*)", text.lower()
    )
    if not match:
        raise UsageError(f"--{option} cannot be {text!r}", hint=f"give {what}")
    return match[1]


def _under_override(found: Detection, variables: Mapping[str, str]) -> Detection:
    """The override is for the cards that it is customary for, and not for any other."""
    if not (overridden := overridden_arch(variables)):
        return found
    others = (arch for arch in found.build_for if arch != overridden)
    fits = all(load_archs().info(arch).override == variables[OVERRIDE] for arch in others)
    return found.under(variables) if fits else found


def _find(settings: Settings, saved: Path | None) -> Detection:
    table = load_archs()
    named = table.parse(settings.arch)
    environ = {k: v for k, v in settings.environ.items() if not (named and k in BUILD_VARIABLES)}
    if saved:
        from gfxsmith.hardware.detect import detect_from

        found = detect_from(table, saved, environ=environ)
    else:
        from gfxsmith.hardware.detect import detect as detect_machine

        found = detect_machine(table, environ=environ, sysroot=settings.sysroot)
    if not named:
        return found
    archs = tuple(sorted({arch.as_str() for arch in named}))
    warnings = [text for text in found.warnings if text != found.why]
    unknown = [arch for arch in archs if arch not in table.names]
    warnings += [f"{arch} is not an arch that gfxsmith knows" for arch in unknown]
    if named == (Default(),):
        why = f"Default ({archs[0]}) was asked for, which is a guess"
        return replace(found, build_for=archs, arch=Default(), why=why, warnings=(*warnings, why))
    why = "asked for"
    return replace(found, build_for=archs, arch=Known(archs[0]), why=why, warnings=(*warnings,))


def _report(found: Detection, settings: Settings, emit: Sink) -> Detection:
    if settings.strict and isinstance(found.arch, Default):
        raise ResolveError(
            f"--strict refuses Default: {found.why}",
            hint="name the arch, as in --arch gfx942 or --arch 'RX 7900 XTX'",
        )
    for text in found.warnings:
        emit(WarningEvent(text))
    return found
