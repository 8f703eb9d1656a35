"""Checks a driver, kernel and firmware against a ROCm release, using data/drivers.toml."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gfxsmith.hardware.arch import DATA
from gfxsmith.hardware.host import Driver, DriverFit, DriverMismatch

# AMD numbered its driver as ROCm up to 6.4, and has gone on from 30.10.
_LAST_AS_ROCM, _FIRST_OWN = (6, 4), (30,)
_UPDATE = "install an amdgpu-dkms in that range (gfxsmith system amdgpu-dkms)"


@dataclass(frozen=True, slots=True)
class DriverRule:
    """A known kernel or firmware problem. data/drivers.toml explains the fields."""

    fit: str
    says: str
    fix: str
    archs: Sequence[str] = ()
    rocm: Sequence[str] = ("",)
    since: Sequence[str] = ()
    before: Sequence[str] = ()
    firmware: Mapping[str, int] = field(default_factory=dict)

    def holds(self, driver: Driver, rocm: str, archs: Sequence[str]) -> bool:
        """Tell whether the rule applies to this machine and ROCm release."""
        if self.archs and set(self.archs).isdisjoint(archs):
            return False
        if not any(rocm in SpecifierSet(releases) for releases in self.rocm):
            return False
        if self.firmware:
            return any(self.firmware.items() <= loaded.items() for loaded in driver.firmware)
        if not (kernel := driver.kernel) or (self.archs and driver.version):
            return False
        reached = any(_is_at_least(kernel, first) for first in (*self.since, *self.before))
        return reached == bool(self.since)


@dataclass(frozen=True, slots=True)
class DriverTable:
    """The driver range of each ROCm release, the release of each module, and the rules."""

    ranges: Mapping[str, str] = field(default_factory=dict)
    modules: Mapping[str, str] = field(default_factory=dict)
    rules: Sequence[DriverRule] = ()

    def release_of(self, version: str) -> str | None:
        """Find AMD's release, such as 30.30, for a module or package version, or a release."""
        numbers = _numbers(version.partition("-")[0])
        code = str(numbers[3]) if len(numbers) > 3 else ""
        if parts := re.fullmatch(r"(\d)(\d\d)(\d\d)|(\d\d)(\d\d)(\d\d)\d\d", code):
            return ".".join(str(int(part)) for part in parts.groups() if part)
        text = ".".join(map(str, numbers[:3]))
        is_release = numbers >= _FIRST_OWN or numbers[:2] <= _LAST_AS_ROCM
        return self.modules.get(text) or (text if numbers and is_release else None)

    def misfits(
        self,
        driver: Driver,
        rocm: str,
        archs: Sequence[str] = (),
        *,
        drivers: str = "",
        kernels: str = "",
    ) -> list[DriverMismatch]:
        """List why this driver, kernel and firmware may not run that ROCm, the worst first.

        `archs` are the GPUs' own. `drivers` and `kernels` are ranges that replace the table's.
        """
        rocm = Version(rocm).base_version
        found = list(self._of_driver(driver, rocm, drivers))
        base = ".".join(map(str, _numbers(driver.kernel or "")[:3]))
        if base and base not in SpecifierSet(kernels):
            why = f"it needs Linux {kernels}, not {driver.kernel}"
            found.append(DriverMismatch(DriverFit.UNSUPPORTED, why, "boot a kernel in that range"))
        for rule in self.rules:
            if rule.holds(driver, rocm, archs) and (rule.firmware or not kernels):
                here = "" if rule.firmware else f" (this is {driver.kernel})"
                found.append(DriverMismatch(DriverFit(rule.fit), rule.says + here, rule.fix))
        return sorted(found, key=lambda misfit: list(DriverFit).index(misfit.fit))

    def _of_driver(self, driver: Driver, rocm: str, stated: str) -> Iterator[DriverMismatch]:
        if not driver.version:
            if driver.loaded:
                yield DriverMismatch(
                    DriverFit.UNKNOWN, "AMD gives no range for a kernel's own amdgpu"
                )
            return
        if not (release := self.release_of(driver.version)):
            yield DriverMismatch(
                DriverFit.UNKNOWN, f"the release of amdgpu {driver.version} is not known"
            )
            return
        minor = ".".join(rocm.split(".")[:2])
        wanted = stated or self.ranges.get(minor)
        if not wanted:
            # No ROCm has yet taken an older driver than the one before it.
            earlier = [text for row, text in self.ranges.items() if Version(row) < Version(minor)]
            wanted = earlier[-1].partition(",")[0] if earlier else ""
            yield DriverMismatch(DriverFit.UNKNOWN, f"no driver range is known for ROCm {minor}")
        named = release if release == driver.version else f"{release} (module {driver.version})"
        # A module's version is the same in all of a release's patches.
        ends = [release] if release.count(".") > 1 else [release, f"{release}.99"]
        within = [end in SpecifierSet(wanted) for end in ends]
        spelt = ",".join(sorted(wanted.split(","), reverse=True))
        if not any(within):
            yield DriverMismatch(
                DriverFit.UNSUPPORTED, f"it needs amdgpu {spelt}, not {named}", _UPDATE
            )
        elif not all(within):
            why = f"it needs amdgpu {spelt}, and the patch level of {named} is not known"
            yield DriverMismatch(DriverFit.DOUBTFUL, why, "give the full release with --driver")


def _is_at_least(kernel: str, first: str) -> bool:
    if "-" not in first:
        return _numbers(kernel)[:3] >= _numbers(first)
    have, want = _numbers(kernel), _numbers(first)
    return kernel.endswith(first[first.rindex("-") :]) and have[:3] == want[:3] and have >= want


def _numbers(text: str) -> tuple[int, ...]:
    """Return the leading numbers of a version: 6, 8, 0, 60 for 6.8.0-60-generic."""
    start = re.match(r"\d{1,9}(?:[.-]\d{1,9}\b)*", text)
    return tuple(map(int, re.split(r"[.-]", start[0]))) if start else ()


@cache
def load_drivers() -> DriverTable:
    data = tomllib.loads((DATA / "drivers.toml").read_text(encoding="utf-8"))
    return DriverTable(
        data["ranges"], data["modules"], [DriverRule(**rule) for rule in data["rule"]]
    )
