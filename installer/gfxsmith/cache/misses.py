"""Why a wheel that was built before does not serve."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gfxsmith.cache.manifest import DIGEST
from gfxsmith.redact import redacted

_MOST_TOLD = 3
_LONGEST_VALUE = 60
# The parts of a key, by their path in it. The first that fits names a difference.
_WORDS = {
    "torch": "torch",
    "python": "Python",
    "archs": "the list of archs",
    "toolchain": "the GPU compiler",
    "host": "the C++ compiler or C library",
    "format": "gfxsmith's way of building",
    "recipe.version": "the version",
    "recipe.variant": "the variant",
    "commit": "the source",
    "recipe.source": "the source",
    "recipe.files.": "the recipe's {}",
    "recipe.": "the recipe's {}",
    "options.": "the option {}",
    "variables.": "{}",
    "compilers.": "{}",
    "executable": "the list of executable files",
    "build-requires.": "the build requirement {}",
    "needs.": "the build of {}",
}


def explain(wanted: Mapping[str, object], others: Iterable[Mapping[str, Any]]) -> str | None:
    """How the nearest of the others differs, such as "torch differs (2.8.0, now 2.9.0)"."""
    now = dict(_leaves(redacted(wanted)))
    found = filter(None, (_differences(dict(_leaves(redacted(other))), now) for other in others))
    if not (nearest := min(found, key=len, default=None)):
        return None
    more = [f"and {len(nearest) - _MOST_TOLD} more"] if nearest[_MOST_TOLD:] else []
    return "; ".join([*nearest[:_MOST_TOLD], *more])


def _leaves(table: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, dict) and above.count(".") < 4:
            yield from _leaves(value, f"{above}{name}.")
        else:
            yield f"{above}{name}", value


def _differences(then: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    told: dict[str, str] = {}
    for path in sorted({*then, *now}, key=lambda path: (not path.endswith(".version"), path)):
        if then.get(path) != now.get(path):
            old, new = _shown(then.get(path)), _shown(now.get(path))
            subject = _subject(path)
            values = f" (was {old}, now {new})" if old and new else ""
            told.setdefault(subject, f"{subject} differs{values}")
    return list(told.values())


def _subject(path: str) -> str:
    start = next((start for start in _WORDS if path.startswith(start)), None)
    return _WORDS[start].format(path[len(start) :]) if start else path


def _shown(value: object) -> str:
    """Nothing for a digest or a long text, which would tell the reader nothing."""
    if isinstance(value, list):
        text = ",".join(map(str, value))
    else:
        text = "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
    return "" if DIGEST.fullmatch(text) or len(text) > _LONGEST_VALUE else text
