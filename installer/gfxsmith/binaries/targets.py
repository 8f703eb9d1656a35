"""Target ids, and verdicts on which GPUs their code runs on.

The tables follow AMDGPUUsage in LLVM.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

# SPIR-V, which the runtime compiles for whatever GPU it finds.
PORTABLE = "amdgcnspirv"
GENERICS = {
    "gfx9-generic": ("gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"),
    "gfx9-4-generic": ("gfx940", "gfx941", "gfx942", "gfx950"),
    "gfx10-1-generic": ("gfx1010", "gfx1011", "gfx1012", "gfx1013"),
    "gfx10-3-generic": tuple(f"gfx103{n}" for n in range(7)),
    "gfx11-generic": tuple(f"gfx11{minor}{n}" for minor in (0, 5) for n in range(4)),
    "gfx12-generic": ("gfx1200", "gfx1201"),
}

ARCH_PATTERN = r"gfx(?:\d{1,2}(?:-\d)?-generic|\d{2,3}[0-9a-f](?:-strict)?)"
_TARGET_ID = re.compile(rf"(?:^|-)({ARCH_PATTERN}|{PORTABLE})((?::[a-z]{{1,16}}[+-]){{0,4}})\Z")
_NAMED_IN_EVIDENCE = 3


# EF_AMDGPU_MACH, the low byte of a code object's e_flags.
# fmt: off
MACHINES = {
    0x20: "gfx600", 0x21: "gfx601", 0x22: "gfx700", 0x23: "gfx701", 0x24: "gfx702",
    0x25: "gfx703", 0x26: "gfx704", 0x28: "gfx801", 0x29: "gfx802", 0x2A: "gfx803",
    0x2B: "gfx810", 0x2C: "gfx900", 0x2D: "gfx902", 0x2E: "gfx904", 0x2F: "gfx906",
    0x30: "gfx908", 0x31: "gfx909", 0x32: "gfx90c", 0x33: "gfx1010", 0x34: "gfx1011",
    0x35: "gfx1012", 0x36: "gfx1030", 0x37: "gfx1031", 0x38: "gfx1032", 0x39: "gfx1033",
    0x3A: "gfx602", 0x3B: "gfx705", 0x3C: "gfx805", 0x3D: "gfx1035", 0x3E: "gfx1034",
    0x3F: "gfx90a", 0x40: "gfx940", 0x41: "gfx1100", 0x42: "gfx1013", 0x43: "gfx1150",
    0x44: "gfx1103", 0x45: "gfx1036", 0x46: "gfx1101", 0x47: "gfx1102", 0x48: "gfx1200",
    0x49: "gfx1250", 0x4A: "gfx1151", 0x4B: "gfx941", 0x4C: "gfx942", 0x4E: "gfx1201",
    0x4F: "gfx950", 0x51: "gfx9-generic", 0x52: "gfx10-1-generic", 0x53: "gfx10-3-generic",
    0x54: "gfx11-generic", 0x55: "gfx1152", 0x58: "gfx1153", 0x59: "gfx12-generic",
    0x5A: "gfx1251", 0x5F: "gfx9-4-generic",
}
# fmt: on


@dataclass(frozen=True, slots=True, order=True)
class TargetId:
    """An arch, and the modes (`xnack-`, `sramecc+`) that the code or the device is fixed to."""

    arch: str
    modes: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "TargetId":
        """Read a target id, alone or after a triple: `hipv4-amdgcn-amd-amdhsa--gfx942:xnack-`."""
        found = _TARGET_ID.search(text)
        if not found:
            raise Malformed(f"{text[:80]!r} names no gfx target")
        return cls(found[1], tuple(sorted(found[2].split(":")[1:])))

    def __str__(self) -> str:
        return ":".join((self.arch, *self.modes))

    def runs_on(self, device: "TargetId") -> bool:
        """Tell whether code for this target runs on a device.

        A mode that either side leaves open matches both of its values.
        """
        covered = self.arch in (device.arch, PORTABLE) or device.arch in GENERICS.get(self.arch, ())
        return covered and not any(_opposite(mode) in device.modes for mode in self.modes)


def _opposite(mode: str) -> str:
    return mode[:-1] + ("-" if mode.endswith("+") else "+")


class CodeFit(StrEnum):
    """How far a binary's device code covers an arch."""

    YES = "yes"
    PARTLY = "partly"  # Normal in a large library: some kernels are written for a few archs only.
    NO = "no"
    EXTERNAL = "external"  # The code belongs in kpack archives, and none was found.
    HOST_ONLY = "host-only"  # There is no device code, for any arch.


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a binary has code for an arch, with the evidence.

    `lacking` names the libraries and kernel directories that have nothing at all for the arch.
    `note` is the little of the evidence that a list of the targets does not show.
    """

    fit: CodeFit
    evidence: str
    lacking: tuple[str, ...] = ()
    note: str = ""

    @property
    def has_code(self) -> bool:
        return self.fit in (CodeFit.YES, CodeFit.PARTLY)


def judge(name: str, units: Sequence[frozenset[TargetId]], device: TargetId) -> Verdict:
    """Judge a binary by the targets of each of its translation units."""
    present = frozenset().union(*units)
    fitting = {target for target in present if target.runs_on(device)}
    if not fitting:
        # Modes matter to the reader only where they are what stands in the way.
        has = listed(str(t) if t.arch == device.arch else t.arch for t in present)
        return Verdict(CodeFit.NO, f"{name} has no code for {device} (it has {has})", (name,))
    notes = _match_notes(fitting, device)
    covered = sum(not fitting.isdisjoint(unit) for unit in units)
    if partly := covered < len(units):
        notes.append(f"in {covered} of its {len(units)} bundles")
    note = ", ".join(notes)
    evidence = f"{name} has code for {device}" + (f" ({note})" if note else "")
    return Verdict(CodeFit.PARTLY if partly else CodeFit.YES, evidence, note=note)


def combine(verdicts: Sequence[Verdict], device: TargetId) -> Verdict:
    """Combine several binaries' verdicts. The evidence quotes the worst, in the order given."""
    if not verdicts:
        return Verdict(CodeFit.HOST_ONLY, "there is no AMD GPU code in it")
    if len(verdicts) == 1:
        return verdicts[0]
    without = [verdict for verdict in verdicts if not verdict.has_code]
    faulty = without + [verdict for verdict in verdicts if verdict.fit is CodeFit.PARTLY]
    quoted = [verdict.evidence for verdict in (faulty or verdicts)[:_NAMED_IN_EVIDENCE]]
    if more := len(faulty or verdicts) - len(quoted):
        quoted.append(f"and {more} more")
    if not faulty:
        fit = CodeFit.YES
    elif len(without) < len(verdicts):
        fit = CodeFit.PARTLY
        quoted.append(f"{len(verdicts) - len(without)} of {len(verdicts)} have code for {device}")
    else:
        fit = CodeFit.EXTERNAL if all(v.fit is CodeFit.EXTERNAL for v in without) else CodeFit.NO
    return Verdict(fit, "; ".join(quoted), tuple(name for v in without for name in v.lacking))


def listed(names: Iterable[str]) -> str:
    """Join distinct names with commas, sorted."""
    return ", ".join(sorted(set(names)))


def _match_notes(fitting: Collection[TargetId], device: TargetId) -> list[str]:
    """Note that a match is generic, or holds in one mode only."""
    notes = []
    if all(target.arch != device.arch for target in fitting):
        notes.append(f"as {listed(target.arch for target in fitting)}")
    needed = set.intersection(*(set(target.modes) for target in fitting))
    if open_modes := needed.difference(device.modes):
        notes.append(f"only in mode {listed(open_modes)}")
    return notes


class Malformed(Exception):
    """The bytes violate their format, or exceed a limit. `errors_naming` adds the file's name."""
