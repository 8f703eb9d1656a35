"""Will this code run on that GPU, and how do we know?"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from gfxsmith.binaries.targets import Target

_NAMED_IN_EVIDENCE = 3


class Fit(StrEnum):
    YES = "yes"
    PARTLY = "partly"  # Normal in a large library: some kernels are written for a few archs only.
    NO = "no"
    EXTERNAL = "external"  # The code belongs in kpack archives, and none is at hand.
    HOST_ONLY = "host-only"  # There is no device code, for any arch.


@dataclass(frozen=True, slots=True)
class Verdict:
    """`lacking` names the libraries and kernel folders that have nothing at all for the arch.

    `note` is the little of the evidence that a list of the targets does not show.
    """

    fit: Fit
    evidence: str
    lacking: tuple[str, ...] = ()
    note: str = ""

    @property
    def has_code(self) -> bool:
        return self.fit in (Fit.YES, Fit.PARTLY)


def judge(name: str, units: Sequence[frozenset[Target]], device: Target) -> Verdict:
    """Judge a binary by the targets of each of its translation units."""
    present = frozenset().union(*units)
    fitting = {target for target in present if target.runs_on(device)}
    if not fitting:
        # Modes matter to the reader only where they are what stands in the way.
        has = listed(str(t) if t.arch == device.arch else t.arch for t in present)
        return Verdict(Fit.NO, f"{name} has no code for {device} (it has {has})", (name,))
    notes = _manner(fitting, device)
    covered = sum(not fitting.isdisjoint(unit) for unit in units)
    if partly := covered < len(units):
        notes.append(f"in {covered} of its {len(units)} bundles")
    note = ", ".join(notes)
    evidence = f"{name} has code for {device}" + (f" ({note})" if note else "")
    return Verdict(Fit.PARTLY if partly else Fit.YES, evidence, note=note)


def combine(verdicts: Sequence[Verdict], device: Target) -> Verdict:
    """One verdict on several binaries. The evidence quotes the worst, in the order given."""
    if not verdicts:
        return Verdict(Fit.HOST_ONLY, "there is no AMD GPU code in it")
    if len(verdicts) == 1:
        return verdicts[0]
    without = [verdict for verdict in verdicts if not verdict.has_code]
    faulty = without + [verdict for verdict in verdicts if verdict.fit is Fit.PARTLY]
    quoted = [verdict.evidence for verdict in (faulty or verdicts)[:_NAMED_IN_EVIDENCE]]
    if more := len(faulty or verdicts) - len(quoted):
        quoted.append(f"and {more} more")
    if not faulty:
        fit = Fit.YES
    elif len(without) < len(verdicts):
        fit = Fit.PARTLY
        quoted.append(f"{len(verdicts) - len(without)} of {len(verdicts)} have code for {device}")
    else:
        fit = Fit.EXTERNAL if all(v.fit is Fit.EXTERNAL for v in without) else Fit.NO
    return Verdict(fit, "; ".join(quoted), tuple(name for v in without for name in v.lacking))


def listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))


def _manner(fitting: Collection[Target], device: Target) -> list[str]:
    """What is worth knowing about a match: that it is generic, or holds in one mode only."""
    notes = []
    if all(target.arch != device.arch for target in fitting):
        notes.append(f"as {listed(target.arch for target in fitting)}")
    needed = set.intersection(*(set(target.modes) for target in fitting))
    if open_modes := needed.difference(device.modes):
        notes.append(f"only in mode {listed(open_modes)}")
    return notes
