"""Which GPU a program gets, and as what: the masks, the override, and the integrated GPU."""

from collections.abc import Iterator, Mapping

from gfxsmith.catalog.archs import load_archs
from gfxsmith.doctor.case import Case, can_pose, finding
from gfxsmith.model.finding import Finding, Repair
from gfxsmith.model.host import HIP_MASK, MASKS, OVERRIDE, ROCR_MASK, posed_arch

_EVERYWHERE = "also in shell profiles, service units and images"


def check_override(case: Case) -> Iterator[Finding]:
    table = load_archs()
    names = sorted(name for name in case.environ if name.startswith(OVERRIDE))
    posing = [gpu for gpu in case.gpus if not can_pose(gpu)]
    faults = [
        f"{gpu.name} is a {gpu.arch} ({table.info(gpu.arch).family}), and cannot run code for "
        f"{gpu.runs_as} ({table.info(gpu.runs_as).family})"
        for gpu in posing
    ]
    is_in_force = any(gpu.runs_as != gpu.arch for gpu in case.detection.gpus)
    for name in () if is_in_force else names:
        posed = posed_arch({OVERRIDE: case.environ[name].lstrip()})
        if not (posed and table.exists(posed)):
            faults.append("it must be the three numbers of an arch, or the runtime finds no GPU")
    if not (names and faults):
        return
    fix = f"Unset it, {_EVERYWHERE}, and use software that has code for the card's own arch."
    customary = {table.info(gpu.arch).override for gpu in case.gpus}
    if len(customary) == 1 and (value := customary.pop()):
        fix += f" Where there is none, {OVERRIDE}={value} is the one for this card."
    evidence = "\n".join(dict.fromkeys([settings_of(case, *names), *faults]))
    yield finding("wrong-hsa-override", evidence, fix, f"unset {' '.join(names)}")


def check_masks(case: Case) -> Iterator[Finding]:
    masks = [name for name in MASKS if name in case.environ]
    if not (masks and _numbered(case)):
        return
    fix = f"Without masks the devices are {_numbered(case)}. {HIP_MASK} counts from 0 within "
    fix += f"what {ROCR_MASK} leaves, and an empty mask hides every GPU."
    if not any(gpu.visible for gpu in case.detection.gpus):
        evidence = f"{settings_of(case, *masks)} leaves no GPU visible"
        yield finding("wrong-device-mask", evidence, fix, f"unset {' '.join(masks)}")
    elif remarks := [text for text in case.detection.warnings if text.startswith(MASKS)]:
        yield finding("wrong-device-mask", "\n".join(remarks), fix, severe=False)


def check_integrated(case: Case) -> Iterator[Finding]:
    first = next((gpu for gpu in case.detection.gpus if gpu.hip_index == 0), None)
    if not first or first in case.gpus:
        return
    pairs = zip(case.detection.gpus, case.unmasked.gpus, strict=True)
    indices = [bare.hip_index for gpu, bare in pairs if gpu in case.gpus]
    if not (mask := ",".join(str(index) for index in indices if index is not None)):
        return
    masks = [name for name in MASKS if name in case.environ]
    under = f" under {settings_of(case, *masks)}" if masks else ""
    yield finding(
        "igpu-selected",
        f"device 0 is the integrated {first.name} ({first.arch}){under}\n"
        f"without masks the devices are {_numbered(case)}",
        "Show programs the discrete card alone, or turn the integrated GPU off in the firmware."
        + f" If you mean to use it, give doctor --arch {first.arch}." * bool(masks),
        f"unset {ROCR_MASK}" if ROCR_MASK in masks else "",
        f"export {HIP_MASK}={mask}",
        repair=None if masks else setting(case, {HIP_MASK: mask}),
    )


def setting(case: Case, variables: Mapping[str, str]) -> Repair | None:
    """The repair that has the environment's Python set variables which the user has not."""
    words = " ".join(f"{name}={value}" for name, value in variables.items())
    repair = Repair(f"set {words} when its Python starts", variables=variables)
    return repair if case.environment else None


def settings_of(case: Case, *names: str) -> str:
    return " and ".join(f"{name}={case.environ[name]!r}" for name in names)


def _numbered(case: Case) -> str:
    gpus = (gpu for gpu in case.unmasked.gpus if gpu.hip_index is not None)
    return ", ".join(f"{g.hip_index} ({'integrated ' * g.integrated}{g.arch})" for g in gpus)
