"""Check that a library lacks no kernel. It would load all the same, and crash at the call."""

import re
import subprocess
from pathlib import Path

from ckbuild.errors import CannotBuild

_OURS = re.compile(r"fmha_|ck_tile|^_ZN5flash|__hip_fatbin|__hip_gpubin")


def require_complete(library: Path) -> None:
    listing = subprocess.run(
        ["nm", "--dynamic", "--undefined-only", "--portability", str(library)],
        check=True,
        capture_output=True,
        text=True,
    )
    if missing := [line.split()[0] for line in listing.stdout.splitlines() if _OURS.search(line)]:
        raise CannotBuild(
            f"{library.name} leaves {len(missing)} of CK's symbols undefined: {missing[0][:200]}",
            "build with --set flash-attention.builder=upstream",
        )
