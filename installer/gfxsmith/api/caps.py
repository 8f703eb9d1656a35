"""What an environment was shown to do."""

import sys
from pathlib import Path

from gfxsmith.install.records import read_record
from gfxsmith.model.report import FusedOpCaps


def fused_op_caps(environment: str | Path = sys.prefix) -> FusedOpCaps:
    """As the last validation stored them. It runs nothing; without a record, all are false."""
    record = read_record(Path(environment))
    return record.caps if record else FusedOpCaps()
