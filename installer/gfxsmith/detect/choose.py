"""From the GPUs that were found and the user's variables to the archs to build for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gfxsmith.detect.found import Survey
from gfxsmith.detect.masks import Visible, apply_masks
from gfxsmith.detect.override import runs_as
from gfxsmith.errors import UsageError
from gfxsmith.model.arch import Default, GpuArch, Known
from gfxsmith.model.archtable import ArchTable
from gfxsmith.model.host import MASKS, OVERRIDE, Detection, Gpu

BUILD_VARIABLES = ("GPU_ARCHS", "PYTORCH_ROCM_ARCH")
# What build scripts take for "ask the GPU", which is no help where there is none.
_NO_ARCH = ("", "native", "auto", "default")


@dataclass(frozen=True, slots=True)
class _Choice:
    archs: tuple[GpuArch, ...]
    why: str


def choose(survey: Survey, table: ArchTable, environ: Mapping[str, str]) -> Detection:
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
        if OVERRIDE in environ:
            warnings.append(f"{OVERRIDE} is not used, as there is no GPU for it to change")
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
        masked=any(name in environ for name in MASKS),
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
        why += f"; the integrated {_listed(left_out)} is left out beside a discrete GPU"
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
