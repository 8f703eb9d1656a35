"""Reads a tool's output without being told which tool wrote it."""

import re
from collections.abc import Sequence

from gfxsmith.detect.chips import unknown_id_warning
from gfxsmith.detect.found import Survey
from gfxsmith.detect.outputs import bus, runtime, smi
from gfxsmith.detect.outputs.identify import identify
from gfxsmith.detect.outputs.mention import Mention
from gfxsmith.errors import UsageError
from gfxsmith.model.archtable import ArchTable

MAX_GPUS = 1024
MAX_LINES = 100_000
# A tool that fails says little. A longer text with an error in it is some other log.
_MAX_FAILURE_LINES = 50
# A report may hold several tools' output. The first reader that finds a GPU speaks for it.
_READERS = (
    runtime.rocminfo,
    runtime.hipinfo,
    runtime.clinfo,
    smi.smi_json,
    smi.rocm_smi_text,
    smi.amd_smi_text,
    smi.smi_csv,
    runtime.isa_names,
    runtime.arch_list,
    smi.smi_tables,
    bus.lspci,
    bus.windows_adapters,
)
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
    r"hsa agents|agent \d+$|number of platforms|gfx000$|sm_\d+$|\[\]$|PCI\\VEN_|slot:\s", re.I
)


def read_output(text: str, table: ArchTable, *, source: str) -> Survey | None:
    """None if the text neither names GPUs nor shows a tool finding none."""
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


def _unnamed(mention: Mention) -> str:
    if mention.device_id is not None:
        return unknown_id_warning(mention.device_id)
    label = (mention.name or mention.gfx)[:80]
    return f"{label!r} is left out, as its name tells no arch; `lspci -nn` gives its PCI id"


def _why_none(lines: Sequence[str], source: str) -> str | None:
    if not lines:
        return f"{source} is empty"
    if any(_ANSWERED.match(line) or bus.SLOT.match(line) for line in lines):
        return f"{source} lists none"
    from_a_tool = len(lines) <= _MAX_FAILURE_LINES and any(map(_SUBJECT.search, lines))
    if from_a_tool and (failure := next(filter(_FAILURE.search, lines), "")):
        return f"{source} says {failure[:200]!r}"
    return None
