"""Tells the build variables that activation has set from the user's own.

Activation lists what it added in one more variable. A gfxsmith that runs in an activated shell
takes those values out again, so that they decide neither its archs nor its compiler.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress

ADDED = "_GFXSMITH_ADDED"
# These are lists of directories, to which activation adds its own.
SEARCH_PATHS = ("PATH", "CMAKE_PREFIX_PATH", "CPLUS_INCLUDE_PATH")


def added_by_activation(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the values that an activation has added, by variable."""
    with suppress(ValueError, TypeError):
        added = dict(json.loads(environ.get(ADDED, "{}")))
        return {name: value for name, value in added.items() if isinstance(value, str)}
    return {}


def without_build_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Take out what activation added. A value that the user has changed since then stays."""
    left = dict(environ)
    for name, value in added_by_activation(environ).items():
        if left.get(name) == value:
            del left[name]
        elif name in SEARCH_PATHS and name in left:
            parts = left[name].split(os.pathsep)
            for part in value.split(os.pathsep):
                with suppress(ValueError):
                    parts.remove(part)
            left[name] = os.pathsep.join(parts)
    return left
