"""Validates an environment again, also one that gfxsmith did not make."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gfxsmith.api.catalog import catalog
from gfxsmith.api.checking import check, judge, kernel_in, with_results
from gfxsmith.api.detect import archs_for
from gfxsmith.api.target import Target, open_for_use
from gfxsmith.config.settings import Settings
from gfxsmith.events import Sink, discard
from gfxsmith.install.records import replace_record
from gfxsmith.model.host import Detection
from gfxsmith.model.report import Report


@dataclass(frozen=True, slots=True)
class Verified:
    target: Target
    detection: Detection
    report: Report


def verify(settings: Settings, emit: Sink = discard) -> Verified:
    """Always runs the checks. Only a managed environment is written to, to store the results."""
    target = open_for_use(settings, emit, trusting=True)
    known = catalog(settings, target.record)
    detection = archs_for(settings, target.record, emit, installing=False)
    with TemporaryDirectory(prefix="gfxsmith-") as scratch:
        kernel = None
        if not (target.record or kernel_in(target.python)):
            from gfxsmith.api.kernel import unpack_kernel  # only this case needs the builder

            kernel = unpack_kernel(Path(scratch), target, known, settings, detection, emit)
        report = check(target, detection, known, settings, emit, kernel=kernel, verifying=True)
    if target.managed and target.record and detection.build_for == target.record.archs:
        replace_record(target.python.prefix, with_results(target.record, report, detection))
    verified = Verified(target, detection, report)
    judge(report, detection.build_for, settings, verified)
    return verified
