"""Tools that ask the runtime: rocminfo, hipInfo, clinfo, and those that print a list of archs."""

import re
from collections.abc import Iterator, Sequence

from gfxsmith.detect.outputs.mention import Mention, gfx_in, split_field

_ISA = "amdgcn-amd-amdhsa--"


def rocminfo(lines: Sequence[str]) -> Iterator[Mention]:
    """An agent starts at its `Name`, so output that went through grep reads too.

    The CPU's name may hold a GPU's, and each ISA has a `Name` as well; neither is a GPU.
    AMD's clinfo has the same `Name` lines, each after a `Board name`.
    """
    gpus: list[Mention] = []
    agent, board = Mention(), ""
    for key, value in map(split_field, lines):
        if key == "name" and not value.lower().startswith(_ISA):
            agent, board = Mention(gfx_in(value), name=board, overridable=True), ""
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


def isa_names(lines: Sequence[str]) -> Iterator[Mention]:
    """What `rocminfo | grep amdgcn` leaves."""
    for key, value in map(split_field, lines):
        if key == "name" and (gfx := gfx_in(value.lower().removeprefix(_ISA))):
            yield Mention(gfx)


def hipinfo(lines: Sequence[str]) -> Iterator[Mention]:
    """hipInfo, and what torch prints for `get_device_properties`."""
    name = ""
    for line in lines:
        key, value = split_field(line)
        if key == "name":
            name = value
        elif key == "gcnarchname" and gfx_in(value):
            yield Mention(gfx_in(value), name=name)
        elif torch := re.search(r"name='([^']{0,99})'.{0,99}gcnArchName='(gfx\w+)", line):
            yield Mention(gfx_in(torch[2]), name=torch[1])


def clinfo(lines: Sequence[str]) -> Iterator[Mention]:
    """The distributions' clinfo, also with `-l`.

    Its last section repeats the devices, and Mesa's platforms list the cards that AMD's does.
    """
    amd: list[Mention] = []
    mesa: dict[str, Mention] = {}
    for line in lines:
        if line.lower().startswith("null platform behavior"):
            break
        if board := re.match(r"Device Board Name \(AMD\)\s+(.+)", line, re.I):
            if amd:
                amd[-1].name = board[1]
        elif device := re.match(r"(?:Device Name\s|[`+|\- ]*Device #\d+:)\s*(.+)", line, re.I):
            if gfx := gfx_in(device[1]):
                amd.append(Mention(gfx))
            elif chip := re.search(r"\((?:radeonsi, )?(\w+), (?:LLVM|ACO|DRM)", device[1]):
                mesa[chip[1]] = Mention(gfx_in(chip[1]), name=chip[1])
    yield from amd or mesa.values()


def arch_list(lines: Sequence[str]) -> Iterator[Mention]:
    """rocm_agent_enumerator, amdgpu-arch and offload-arch, whose `-v` adds the chip and its id."""
    for line in lines:
        words = re.split(r"[\s,;]+", line.strip("\"',;"))
        if all(word.lower().startswith("gfx") for word in words):
            yield from (Mention(gfx) for gfx in map(gfx_in, words) if gfx)
        elif gfx_in(words[0]) and re.search(r"\b1002:|amdgcn|xnack|sramecc", line, re.I):
            pci_id = re.search(r"\b1002:([0-9a-f]{4})\b", line, re.I)
            yield Mention(gfx_in(words[0]), int(pci_id[1], 16) if pci_id else None)
