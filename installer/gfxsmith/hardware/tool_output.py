"""Reads a tool's output without being told which tool wrote it."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gfxsmith.base.errors import UsageError
from gfxsmith.hardware import sysfs
from gfxsmith.hardware.arch import ArchTable, arch_name, arch_of_version
from gfxsmith.hardware.host import Found, Survey

MAX_GPUS = 1024
MAX_LINES = 100_000
# A tool that fails says little. A longer text with an error in it is some other log.
_MAX_FAILURE_LINES = 50
_ONE_RUN = "save the output of one run on one machine"
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# What a quotation, a CI log or an image build puts before each line.
_MARGIN = re.compile(r"\s*(?:> ?)*(?:\d{4}-\d\d-\d\dT[\d:.]+Z |#\d+ \d+\.\d+ )?")
_SUBJECT = re.compile(
    r"rocm|rock |hsa|\bhip|kfd|amd|gpu|offload-arch|clinfo|lspci|device count", re.I
)
_FAILURE = re.compile(
    r"error|fail|unsupported|unable to|cannot|denied"
    r"|not (?:loaded|found|initialized|detected|supported)|no (?:\S+ ){0,3}(?:gpu|device)",
    re.I,
)
_ANSWERED = re.compile(
    r"hsa agents|agent \d+$|number of platforms|gfx000$|sm_\d+$|\[\]$|PCI\\VEN_|slot:\s"
    r"|gpu models and configuration",
    re.I,
)
MAX_NAME_CHARS = 120
SLOT = re.compile(r"(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]\s+(.+)", re.I)
_GPU_CLASS = re.compile(
    "|".join(rf"{name}|(?:class |.*\[)?{code:04x}\b" for code, name in sysfs.GPU_CLASSES.items()),
    re.I,
)
_AMD_NAME = r"(?:Advanced Micro Devices.{0,20}\[AMD/ATI\]|ATI Technologies Inc|AMD/ATI)"
_ID = "([0-9a-f]{4})"
_ISA = "amdgcn-amd-amdhsa--"
_ARCH_KEYS = ("target graphics version", "gfx version")
# Old rocm-smi prints the id as the series, and the board maker's id as the model.
_ID_KEYS = ("device id", "gpu id", "card series", "card model")
_NAME_KEYS = ("market name", "card series", "device name")
_KEYS = {*_ARCH_KEYS, *_ID_KEYS, *_NAME_KEYS, "vendor id"}
_HEX_ID = re.compile(r"0x[0-9a-f]{4}", re.I)
_MAX_JSON_DEPTH = 8
_MAX_COLUMNS = 1000


@dataclass(slots=True)
class ReportedGpu:
    """What a tool's output says of one GPU, filled in line by line.

    `gfx` is the arch as printed, which is not always its name. `overridable` marks a tool that asks
    the runtime, and so prints an override as the arch.
    """

    gfx: str = ""
    device_id: int | None = None
    name: str = ""
    uuid: str | None = None
    node: int | None = None
    overridable: bool = False


def gfx_in(text: str) -> str:
    """Return the target that `text` starts with, without `:xnack-`, `+sram-ecc` or `-strict`.

    A generic target gives "".
    """
    match = re.match(r"(gfx(?!0)[0-9][0-9a-f]{2,5})(?:-strict)?(?![\w-])", text.lower())
    return match[1] if match else ""


def split_field(line: str) -> tuple[str, str]:
    """Split a field: ("market name", "MI300X") for `MARKET_NAME: MI300X`, also in JSON's quotes."""
    key, _, value = line.partition(":")
    return field_name(key), value.strip(' \t",')


def field_name(key: str) -> str:
    return key.strip(' \t"').lower().replace("_", " ")


def lspci(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse lspci. Only a device's own line counts: its `Subsystem` may have vendor 1002 too."""
    for kind, description in _devices(lines):
        if not _GPU_CLASS.match(kind):
            continue
        name = re.match(rf"{_AMD_NAME}\s*(.*)", description, re.I)
        numbered = re.search(rf"(?:^|\[|^Device )1002:{_ID}\b", description, re.I)
        if numbered := numbered or (name and re.match(rf"Device {_ID}\b", name[1], re.I)):
            yield ReportedGpu(device_id=int(numbered[1], 16))
        elif name:
            yield ReportedGpu(name=re.sub(r" \((?:rev|prog-if) .*", "", name[1]))


def _devices(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each device's class and description, as the plain layout has them."""
    record: dict[str, str] = {}
    for line in lines:
        key, value = split_field(line)
        if slot := SLOT.match(line):
            columns = re.findall(r'"([^"]*)"', slot[1])  # -m, -mm
            if len(columns) >= 3:
                yield columns[0], _description(columns[1], columns[2])
            else:
                kind, _, description = slot[1].partition(":")
                yield kind, description.strip()
        elif key in ("class", "vendor"):  # -vm, -vmm
            record[key] = value
        elif key == "device" and len(record) == 2:
            yield record.pop("class"), _description(record.pop("vendor"), value)


def _description(vendor: str, device: str) -> str:
    ids = [re.search(rf"(?:^|\[){_ID}\]?$", text, re.I) for text in (vendor, device)]
    return f"{ids[0][1]}:{ids[1][1]}" if ids[0] and ids[1] else f"{vendor} {device}"


def windows_adapters(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse Windows' PnP device ids."""
    for line in lines:
        if match := re.search(rf"PCI\\VEN_1002&DEV_{_ID}", line, re.I):
            yield ReportedGpu(device_id=int(match[1], 16))


def rocminfo(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse rocminfo's output.

    An agent starts at its `Name`, so output that went through grep reads too. The CPU's name may
    hold a GPU's, and each ISA has a `Name` as well; neither is a GPU. AMD's clinfo has the same
    `Name` lines, each after a `Board name`.
    """
    gpus: list[ReportedGpu] = []
    agent, board = ReportedGpu(), ""
    for key, value in map(split_field, lines):
        if key == "name" and not value.lower().startswith(_ISA):
            agent, board = ReportedGpu(gfx_in(value), name=board, overridable=True), ""
            gpus += [agent] if agent.gfx else []
        elif key == "board name":
            board = value
        elif key == "marketing name":
            agent.name = value
        elif key == "uuid" and re.fullmatch(r"GPU-[0-9a-f]{16}", value):
            agent.uuid = value
        elif number := re.match(r"\d{1,9}\b", value):
            if key == "chip id":
                agent.device_id = int(number[0]) or None
            elif key == "node":
                agent.node = int(number[0])
    yield from gpus


def isa_names(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse what `rocminfo | grep amdgcn` leaves."""
    for key, value in map(split_field, lines):
        if key == "name" and (gfx := gfx_in(value.lower().removeprefix(_ISA))):
            yield ReportedGpu(gfx)


def hipinfo(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse hipInfo's output, and what torch prints for `get_device_properties`."""
    name = ""
    for line in lines:
        key, value = split_field(line)
        if key == "name":
            name = value
        elif key == "gcnarchname" and gfx_in(value):
            yield ReportedGpu(gfx_in(value), name=name)
        elif torch := re.search(r"name='([^']{0,99})'.{0,99}gcnArchName='(gfx\w+)", line):
            yield ReportedGpu(gfx_in(torch[2]), name=torch[1])


def collect_env(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse the report of torch's or vLLM's `collect_env`, which has a line for each GPU."""
    listing = False
    for line in lines:
        key, value = split_field(line)
        listing = key == "gpu models and configuration" or (
            listing and bool(re.fullmatch(r"gpu \d+", key))
        )
        if listing and (target := re.search(r"\((gfx[^)]{1,40})\)", value)):
            yield ReportedGpu(gfx_in(target[1]), name=value[: target.start()].strip())
        elif listing and re.search("Radeon|Instinct", value):
            yield ReportedGpu(name=value.removesuffix("NoGCNArchNameOnOldPyTorch"))


def clinfo(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse the output of the distributions' clinfo, also with `-l`.

    Its last section repeats the devices, and Mesa's platforms list the cards that AMD's does.
    """
    amd: list[ReportedGpu] = []
    mesa: dict[str, ReportedGpu] = {}
    for line in lines:
        if line.lower().startswith("null platform behavior"):
            break
        if board := re.match(r"Device Board Name \(AMD\)\s+(.+)", line, re.I):
            if amd:
                amd[-1].name = board[1]
        elif device := re.match(r"(?:Device Name\s|[`+|\- ]*Device #\d+:)\s*(.+)", line, re.I):
            if gfx := gfx_in(device[1]):
                amd.append(ReportedGpu(gfx))
            elif chip := re.search(r"\((?:radeonsi, )?(\w+), (?:LLVM|ACO|DRM)", device[1]):
                mesa[chip[1]] = ReportedGpu(gfx_in(chip[1]), name=chip[1])
    yield from amd or mesa.values()


def arch_list(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse rocm_agent_enumerator, amdgpu-arch and offload-arch, whose `-v` adds chip and id."""
    for line in lines:
        words = re.split(r"[\s,;]+", line.strip("\"',;"))
        if all(word.lower().startswith("gfx") for word in words):
            yield from (ReportedGpu(gfx) for gfx in map(gfx_in, words) if gfx)
        elif gfx_in(words[0]) and re.search(r"\b1002:|amdgcn|xnack|sramecc", line, re.I):
            pci_id = re.search(r"\b1002:([0-9a-f]{4})\b", line, re.I)
            yield ReportedGpu(gfx_in(words[0]), int(pci_id[1], 16) if pci_id else None)


def smi_json(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse the JSON of amd-smi or rocm-smi. Warnings may come before the JSON, and after it."""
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


def rocm_smi_text(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse `GPU[0] : Card Series: ...`, where each section goes through all the GPUs again."""
    records: dict[str, dict[str, str]] = {}
    for line in lines:
        if match := re.match(r"GPU\[(\d+)\]\s*:(.*)", line, re.I):
            key, value = split_field(match[2])
            records.setdefault(match[1], {})[key] = value
    yield from _mentions(records.values())


def amd_smi_text(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse amd-smi's text.

    A record ends at the next device's heading or, in output from grep, at a repeated key.
    """
    records: list[dict[str, str]] = [{}]
    for key, value in map(split_field, lines):
        if key == "gpu" or key.endswith(("nic", "switch")) or key in records[-1]:
            records.append({})
        if key in _KEYS:
            records[-1][key] = value
    yield from _mentions(records)


def smi_csv(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse the CSV of amd-smi or rocm-smi, also after a spreadsheet has saved it."""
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


def smi_tables(lines: Sequence[str]) -> Iterator[ReportedGpu]:
    """Parse what amd-smi and rocm-smi print with no arguments, and `rocm-smi --showhw`."""
    has_ids = any(re.search(r"\bDID\b", line) for line in lines)
    for line in lines:
        if row := re.match(r"\| [0-9a-f]{4}:[0-9a-f:.]{7} ++(?:\.\.\.)?([^|]+)\|", line, re.I):
            yield ReportedGpu(name=row[1].strip())
        elif has_ids and (
            row := re.match(r"\d+\s+(?:\d+\s+|\[0x\w+ : )?(?:0x)?([0-9a-f]{4})\b", line, re.I)
        ):
            printed = next(filter(None, map(gfx_in, line.split())), "")
            yield ReportedGpu(printed, int(row[1], 16))


def _mentions(records: Iterable[Mapping[str, str]]) -> Iterator[ReportedGpu]:
    for record in records:
        vendor = record.get("vendor id", "")
        if _HEX_ID.fullmatch(vendor) and int(vendor, 16) != sysfs.AMD_VENDOR:
            continue  # amd-smi lists network cards too
        gfx = next((gfx_in(record[key]) for key in _ARCH_KEYS if key in record), "")
        ids = [int(record[key], 16) for key in _ID_KEYS if _HEX_ID.fullmatch(record.get(key, ""))]
        names = [record[key] for key in _NAME_KEYS if record.get(key, "N/A") != "N/A"]
        name = next((name for name in names if not _HEX_ID.fullmatch(name)), "")
        if gfx or ids or name:
            yield ReportedGpu(gfx, ids[0] if ids else None, name)


# A report may hold several tools' output. The first reader that finds a GPU is used.
_READERS = (
    rocminfo,
    hipinfo,
    collect_env,
    clinfo,
    smi_json,
    rocm_smi_text,
    amd_smi_text,
    smi_csv,
    isa_names,
    arch_list,
    smi_tables,
    lspci,
    windows_adapters,
)


def read_output(text: str, table: ArchTable, *, source: str) -> Survey | None:
    """Find the GPUs in any tool's output.

    None if the text neither names GPUs nor shows a tool finding none.
    """
    plain = _COLOUR.sub("", text).splitlines()
    if len(plain) > MAX_LINES:
        raise UsageError(f"{source} has more than the limit of {MAX_LINES} lines", hint=_ONE_RUN)
    lines = list(filter(None, (_MARGIN.sub("", line, count=1).strip() for line in plain)))
    unnamed: list[str] = []
    for reader in _READERS:
        mentions = list(reader(lines))
        if len(mentions) > MAX_GPUS:
            raise UsageError(f"{source} has more than the limit of {MAX_GPUS} GPUs", hint=_ONE_RUN)
        found = [identify(mention, table) for mention in mentions]
        warnings = [_unnamed(m) for m, gpu in zip(mentions, found, strict=True) if gpu is None]
        if any(found):
            return Survey(source, tuple(filter(None, found)), tuple(warnings))
        unnamed = unnamed or warnings
    if unnamed:
        return Survey(source, (), tuple(unnamed), f"{source} lists none that gfxsmith knows")
    why_none = _why_none(lines, source)
    return Survey(source, why_none=why_none) if why_none else None


def _unnamed(mention: ReportedGpu) -> str:
    if mention.device_id is not None:
        return sysfs.unknown_id_warning(mention.device_id)
    label = (mention.name or mention.gfx)[:80]
    return f"{label!r} is ignored, as its name identifies no arch; `lspci -nn` gives its PCI id"


def _why_none(lines: Sequence[str], source: str) -> str | None:
    if not lines:
        return f"{source} is empty"
    if any(_ANSWERED.match(line) or SLOT.match(line) for line in lines):
        return f"{source} lists none"
    from_a_tool = len(lines) <= _MAX_FAILURE_LINES and any(map(_SUBJECT.search, lines))
    if from_a_tool and (failure := next(filter(_FAILURE.search, lines), "")):
        return f"{source} says {failure[:200]!r}"
    return None


def identify(mention: ReportedGpu, table: ArchTable) -> Found | None:
    """Determine a GPU's arch from its target, PCI id, chip name or product name."""
    chip = sysfs.chip_of_id(mention.device_id)
    label = mention.name[:MAX_NAME_CHARS]
    printed = _printed_arch(mention.gfx, table)
    shown_as = None
    if chip and mention.overridable and printed in table.names and printed != chip.arch:
        arch, shown_as = chip.arch, printed
    elif chip and not (printed and table.exists(printed)):
        arch = chip.arch
    elif named := printed or _arch_of_name(label, table):
        arch = named
    else:
        return None
    name = label or (chip.name if chip else f"AMD {arch}")
    return Found(arch, name, mention.uuid, mention.node, shown_as=shown_as)


def _printed_arch(gfx: str, table: ArchTable) -> str | None:
    """Some SMI releases print the version in decimal: gfx9010 for gfx90a, gfx11001 for gfx1101."""
    if not table.exists(gfx) and (digits := re.fullmatch(r"gfx(9|1\d)(\d)(\d\d)", gfx)):
        return arch_of_version(*map(int, digits.groups()))
    return arch_name(gfx)


def _arch_of_name(name: str, table: ArchTable) -> str | None:
    """pci.ids writes "Chip [Product/Product]"; the SMI tools give that, or the product alone."""
    bracketed = re.search(r"\[([^\]/]+)", name)
    archs = table.archs_of_product(bracketed[1] if bracketed else name)
    return sysfs.arch_of_code_name(name) or (archs[0] if len(archs) == 1 else None)
