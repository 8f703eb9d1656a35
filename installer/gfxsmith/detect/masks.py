"""The device masks, read as the runtimes read them. Each list ends at its first bad entry."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gfxsmith.model.host import HIP_MASKS, ROCR_MASK

Uuids = Sequence[str | None]


@dataclass(frozen=True, slots=True)
class Visible:
    """`order[n]` is the position, among the GPUs given, of HIP's device n."""

    order: tuple[int, ...]
    in_force: tuple[str, ...]
    warnings: tuple[str, ...]


def apply_masks(uuids: Uuids, environ: Mapping[str, str]) -> Visible:
    """ROCr filters first, and HIP counts within what is left. An empty mask hides every GPU."""
    order = list(range(len(uuids)))
    hip_masks = [name for name in HIP_MASKS if name in environ]
    readers: dict[str, Callable[[str, Uuids], tuple[list[int], str | None]]] = {
        ROCR_MASK: _read_rocr,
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
        warnings.append(f"{' and '.join(HIP_MASKS)} differ; HIP follows the first")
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
