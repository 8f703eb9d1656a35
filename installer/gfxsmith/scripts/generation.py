"""Keeps a running Python on the generation that it started with.

A managed environment has this file as a module, which a .pth file calls when Python starts.
"""

import fcntl
import os
import sys


def hold() -> None:
    """Import from this generation from now on, and keep gfxsmith from deleting it."""
    site = os.path.dirname(__file__)  # noqa: PTH120 - pathlib is slow to import
    real = os.path.realpath(site)
    try:  # noqa: SIM105 - so is contextlib
        # The descriptor stays open until the process ends.
        fcntl.flock(os.open(real, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        pass
    if os.path.islink(os.path.dirname(os.path.dirname(site))):  # noqa: PTH114, PTH120
        # No entry may vanish: pip finds those to hide from a build by adding the directory again.
        sys.path[:] = [
            real + entry[len(site) :] if (entry + "/").startswith(site + "/") else entry
            for entry in sys.path
        ]
