"""amd-smi and rocm-smi, as text, JSON, CSV or a table."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gfxsmith.detect.chips import AMD_VENDOR
from gfxsmith.detect.outputs.mention import Mention, field_name, gfx_in, split_field

_ARCH_KEYS = ("target graphics version", "gfx version")
# Old rocm-smi prints the id as the series, and the board maker's id as the model.
_ID_KEYS = ("device id", "gpu id", "card series", "card model")
_NAME_KEYS = ("market name", "card series", "device name")
_KEYS = {*_ARCH_KEYS, *_ID_KEYS, *_NAME_KEYS, "vendor id"}
_HEX_ID = re.compile(r"0x[0-9a-f]{4}", re.I)
_MAX_JSON_DEPTH = 8
_MAX_COLUMNS = 1000


def smi_json(lines: Sequence[str]) -> Iterator[Mention]:
    """Warnings may come before the JSON, and after it."""
    start = next((n for n, line in enumerate(lines) if re.match(r"\{|\[\s*(\{|$)", line)), None)
    if start is None:
        return
    try:
        document = json.JSONDecoder().raw_decode("\n".join(lines[start:]))[0]
    except (ValueError, RecursionError):
        return
    yield from _mentions(_records(document, _MAX_JSON_DEPTH))


def _records(value: object, depth: int) -> Iterator[dict[str, str]]:
    """Versions differ in what they wrap a GPU's record in."""
    if isinstance(value, dict):
        record = {field_name(key): item for key, item in value.items() if isinstance(item, str)}
        if record.keys() & _KEYS:
            yield record
            return
        value = list(value.values())
    if isinstance(value, list) and depth:
        for item in value:
            yield from _records(item, depth - 1)


def rocm_smi_text(lines: Sequence[str]) -> Iterator[Mention]:
    """`GPU[0] : Card Series: ...`, where each section goes through all the GPUs again."""
    records: dict[str, dict[str, str]] = {}
    for line in lines:
        if match := re.match(r"GPU\[(\d+)\]\s*:(.*)", line, re.I):
            key, value = split_field(match[2])
            records.setdefault(match[1], {})[key] = value
    yield from _mentions(records.values())


def amd_smi_text(lines: Sequence[str]) -> Iterator[Mention]:
    """A record ends at the next device's heading or, in output from grep, at a repeated key."""
    records: list[dict[str, str]] = [{}]
    for key, value in map(split_field, lines):
        if key == "gpu" or key.endswith(("nic", "switch")) or key in records[-1]:
            records.append({})
        if key in _KEYS:
            records[-1][key] = value
    yield from _mentions(records)


def smi_csv(lines: Sequence[str]) -> Iterator[Mention]:
    """Also as a spreadsheet saves it again."""
    for start, line in enumerate(lines):
        names = {field_name(name) for name in re.split("[,;\t]", line, maxsplit=_MAX_COLUMNS)}
        if names & _KEYS and names & {"gpu", "device"}:
            try:
                header, *rows = csv.reader(lines[start:], delimiter=max(",;\t", key=line.count))
            except csv.Error:
                return
            keys = [field_name(name) for name in header]
            yield from _mentions(dict(zip(keys, map(str.strip, row), strict=False)) for row in rows)
            return


def smi_tables(lines: Sequence[str]) -> Iterator[Mention]:
    """What each prints with no arguments, and `rocm-smi --showhw`."""
    has_ids = any(re.search(r"\bDID\b", line) for line in lines)
    for line in lines:
        if row := re.match(r"\| [0-9a-f]{4}:[0-9a-f:.]{7} ++(?:\.\.\.)?([^|]+)\|", line, re.I):
            yield Mention(name=row[1].strip())
        elif has_ids and (
            row := re.match(r"\d+\s+(?:\d+\s+|\[0x\w+ : )?(?:0x)?([0-9a-f]{4})\b", line, re.I)
        ):
            printed = next(filter(None, map(gfx_in, line.split())), "")
            yield Mention(printed, int(row[1], 16))


def _mentions(records: Iterable[Mapping[str, str]]) -> Iterator[Mention]:
    for record in records:
        vendor = record.get("vendor id", "")
        if _HEX_ID.fullmatch(vendor) and int(vendor, 16) != AMD_VENDOR:
            continue  # amd-smi lists network cards too
        gfx = next((gfx_in(record[key]) for key in _ARCH_KEYS if key in record), "")
        ids = [int(record[key], 16) for key in _ID_KEYS if _HEX_ID.fullmatch(record.get(key, ""))]
        names = [record[key] for key in _NAME_KEYS if record.get(key, "N/A") != "N/A"]
        name = next((name for name in names if not _HEX_ID.fullmatch(name)), "")
        if gfx or ids or name:
            yield Mention(gfx, ids[0] if ids else None, name)
