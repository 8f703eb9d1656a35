"""Chooses the archs to build for, from the GPUs found and the user's masks and overrides."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gfxsmith.base.errors import UsageError
from gfxsmith.hardware import host
from gfxsmith.hardware.arch import ArchTable, Default, GpuArch, Known, arch_of_version
from gfxsmith.hardware.host import Detection, Found, Gpu, Survey

BUILD_VARIABLES = ("GPU_ARCHS", "PYTORCH_ROCM_ARCH")
# What build scripts take for "ask the GPU", which is no help where there is none.
_NO_ARCH = ("", "native", "auto", "default")
Uuids = Sequence[str | None]
# libhsakmt scans "%u.%u.%u%c" and wants three values: space may lead a number, but nothing follow.
_VERSION = re.compile(r"\.".join([r"\s*\+?0*(\d{1,3})"] * 3), re.ASCII)


# The device masks, read as the runtimes read them. Each list ends at its first bad entry.


@dataclass(frozen=True, slots=True)
class Visible:
    """The visible GPUs. `order[n]` is the position, among those given, of HIP's device n."""

    order: tuple[int, ...]
    in_force: tuple[str, ...]
    warnings: tuple[str, ...]


def apply_masks(uuids: Uuids, environ: Mapping[str, str]) -> Visible:
    """Apply the device masks as the runtimes do.

    ROCr filters first, and HIP counts within what is left. An empty mask hides every GPU.
    """
    order = list(range(len(uuids)))
    hip_masks = [name for name in host.HIP_MASKS if name in environ]
    readers: dict[str, Callable[[str, Uuids], tuple[list[int], str | None]]] = {
        host.ROCR_MASK: _read_rocr,
        **dict.fromkeys(hip_masks[:1], _read_hip),
    }
    in_force, warnings = [], []
    for name, reader in readers.items():
        if name not in environ or not order:
            continue
        setting = f"{name}={environ[name]!r}"
        chosen, stopped_at = reader(environ[name], [uuids[position] for position in order])
        if chosen and stopped_at is not None:
            warnings.append(
                f"{setting}: {stopped_at!r} names no further GPU of the {len(order)} here, "
                "so the runtime ignores it and all that follows"
            )
        order = [order[index] for index in chosen]
        in_force.append(setting)
    if len({environ[name] for name in hip_masks}) > 1:
        warnings.append(f"{' and '.join(host.HIP_MASKS)} differ; HIP follows the first")
    return Visible(tuple(order), tuple(in_force), tuple(warnings))


def _read_rocr(value: str, uuids: Uuids) -> tuple[list[int], str | None]:
    """ROCr's RvdFilter: letter case and spaces do not matter, and a repeat ends the list."""
    chosen: list[int] = []
    for entry in value.removesuffix(",").split(","):
        index = _rocr_index(entry.strip().upper(), uuids)
        if index is None or index >= len(uuids) or index in chosen:
            return chosen, entry
        chosen.append(index)
    return chosen, None


def _rocr_index(entry: str, uuids: Uuids) -> int | None:
    if entry.startswith("GPU-") and entry != "GPU-":
        matches = [n for n, uuid in enumerate(uuids) if uuid and uuid.upper().startswith(entry)]
        return matches[0] if len(matches) == 1 else None
    for base, digits in ((16, "0X[0-9A-F]{1,9}"), (8, "0[0-7]{0,9}"), (10, "[1-9][0-9]{0,9}")):
        if re.fullmatch(rf"\+?{digits}", entry):  # strtol, with base 0
            return int(entry, base)
    return None


def _read_hip(value: str, uuids: Uuids) -> tuple[list[int], str | None]:
    """ROCclr's Device::init: an entry must be exact, even in spaces, and a repeat is skipped."""
    quoted = re.fullmatch(r' *"(.*)" *', value)
    indices = {str(index): index for index in range(len(uuids))}
    chosen: list[int] = []
    for entry in (quoted[1] if quoted else value).removesuffix(",").split(","):
        if entry.startswith("GPU-"):
            index = next((n for n, uuid in enumerate(uuids) if entry in (uuid or "GPU-XX")), None)
        else:
            index = indices.get(entry)
        if index is None:
            return chosen, entry
        if index not in chosen:
            chosen.append(index)
    return chosen, None


@dataclass(frozen=True, slots=True)
class _Choice:
    archs: tuple[GpuArch, ...]
    why: str


def choose(survey: Survey, table: ArchTable, environ: Mapping[str, str]) -> Detection:
    """Apply the user's variables to a survey, and choose the archs to build for."""
    reachable = [position for position, gpu in enumerate(survey.gpus) if gpu.reachable]
    masks = apply_masks([survey.gpus[position].uuid for position in reachable], environ)
    hip_indices = {reachable[index]: hip_index for hip_index, index in enumerate(masks.order)}
    warnings: list[str | None] = [*survey.warnings, *masks.warnings]
    gpus = []
    for position, found in enumerate(survey.gpus):
        presented, warning = runs_as(found, table, environ)
        warnings.append(warning)
        gpus.append(
            Gpu(
                arch=found.arch,
                name=found.name,
                integrated=table.info(found.arch).integrated,
                visible=position in hip_indices,
                runs_as=presented,
                hip_index=hip_indices.get(position) if survey.runnable else None,
                reported=found.reported,
            )
        )
    if hip_indices:
        choice = _for_visible([gpus[position] for position in hip_indices], survey.source, masks)
    elif gpus:
        choice = _for_hidden(gpus, masks, table, environ)
        warnings.append(choice.why)
    else:
        choice = _for_none(survey.why_none, table, environ)
        warnings.append(choice.why)
        if host.OVERRIDE in environ:
            warnings.append(f"{host.OVERRIDE} is not used, as there is no GPU for it to change")
    build_for = tuple(sorted({arch.as_str() for arch in choice.archs}))
    warnings += [
        f"{name} is new to gfxsmith, so recipes that need a family or a feature will refuse it"
        for name in build_for
        if table.info(name).family is None
    ]
    return Detection(
        gpus=tuple(gpus),
        build_for=build_for,
        arch=choice.archs[0],
        why=choice.why,
        warnings=tuple(dict.fromkeys(filter(None, warnings))),
        masked=any(name in environ for name in host.MASKS),
    )


def _prefer_discrete(gpus: Sequence[Gpu]) -> Sequence[Gpu]:
    return [gpu for gpu in gpus if not gpu.integrated] or gpus


def _for_visible(gpus: Sequence[Gpu], source: str, masks: Visible) -> _Choice:
    kept = _prefer_discrete(gpus)
    why = f"{source} shows {_listed(kept)}"
    if masks.in_force:
        why += f" under {' and '.join(masks.in_force)}"
    if overridden := sorted({gpu.runs_as for gpu in kept if gpu.runs_as != gpu.arch}):
        why += f", overridden to {', '.join(overridden)}"
    if left_out := [gpu for gpu in gpus if gpu not in kept]:
        why += f"; the integrated {_listed(left_out)} is ignored in favour of a discrete GPU"
    return _Choice(tuple(Known(gpu.runs_as) for gpu in kept), why)


def _for_hidden(
    gpus: Sequence[Gpu], masks: Visible, table: ArchTable, environ: Mapping[str, str]
) -> _Choice:
    """No program will see these GPUs, yet they are a better guess than Default."""
    cause = " and ".join(masks.in_force) or "the lack of a render node in /dev/dri"
    hidden = f"every GPU is hidden by {cause}"
    kept = _prefer_discrete(gpus)
    return _from_variables(hidden, table, environ) or _Choice(
        tuple(Known(gpu.runs_as) for gpu in kept),
        f"{hidden}; building for the hidden {_listed(kept)}",
    )


def _for_none(why_none: str, table: ArchTable, environ: Mapping[str, str]) -> _Choice:
    reason = f"no AMD GPU was found: {why_none}"
    return _from_variables(reason, table, environ) or _Choice(
        (Default(),),
        f"{reason}. Default ({Default().as_str()}) is a guess; name your GPU with --arch",
    )


def _from_variables(reason: str, table: ArchTable, environ: Mapping[str, str]) -> _Choice | None:
    for name in BUILD_VARIABLES:
        value = environ.get(name, "")
        if value.strip(" \t\r\n\"';,").lower() in _NO_ARCH:
            continue
        try:
            archs = tuple(Known(arch.as_str()) for arch in table.parse([value]))
        except UsageError as error:
            hint = f"correct or unset {name}: {error.hint}"
            raise UsageError(f"{name}: {error.message}", hint=hint) from error
        return _Choice(archs, f"{reason}. Using {', '.join(a.name for a in archs)} from {name}")
    return None


def _listed(gpus: Sequence[Gpu]) -> str:
    archs = [gpu.arch for gpu in gpus]
    counts = {arch: archs.count(arch) for arch in archs}
    return ", ".join(f"{count} x {arch}" if count > 1 else arch for arch, count in counts.items())


def runs_as(gpu: Found, table: ArchTable, environ: Mapping[str, str]) -> tuple[str, str | None]:
    """Return the arch that programs see, and a warning if an override is involved."""
    if gpu.shown_as:
        cause = f"{host.OVERRIDE} was probably set"
        return gpu.shown_as, f"{gpu.name} is a {gpu.arch} but is shown as {gpu.shown_as}: {cause}"
    name = next(
        (name for name in (f"{host.OVERRIDE}_{gpu.node}", host.OVERRIDE) if name in environ), None
    )
    if name is None:
        return gpu.arch, None
    setting = f"{name}={environ[name]!r}"
    numbers = _VERSION.fullmatch(environ[name])
    arch = arch_of_version(*map(int, numbers.groups())) if numbers else None
    if arch == gpu.arch:
        return arch, f"{setting} changes nothing for {arch}, which is that arch already"
    if arch is None or not table.exists(arch):
        fault = "names no arch" if numbers else "is not three numbers such as 10.3.0"
        return gpu.arch, (
            f"{setting} is ignored: it {fault}, and a runtime that rejects it finds no GPU; "
            "correct or unset it"
        )
    warning = f"{setting} makes {gpu.arch} run code for {arch}"
    families = table.info(gpu.arch).family, table.info(arch).family
    if all(families) and families[0] != families[1]:
        warning += f", which is {families[1]}, not {families[0]}: expect errors or crashes"
    return arch, warning
