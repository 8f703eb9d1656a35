"""The manifest that is stored beside each cached wheel."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from gfxsmith.base.urls import redacted

FORMAT = 1
MANIFEST = "manifest.json"
DIGEST = re.compile(r"[0-9a-f]{64}")
_WHEEL_NAME = re.compile(r"\w[\w.+!-]{0,250}\.whl", re.ASCII)


@dataclass(frozen=True, slots=True)
class WheelManifest:
    """A cached wheel's name, hash and build inputs.

    `inputs` is what the key is a digest of. `layout` tells which units shared a compiler run.
    `built_with` has the versions that the build requirements resolved to.
    """

    wheel: str
    sha256: str
    inputs: Mapping[str, Any]
    layout: Sequence[Mapping[str, object]] = ()
    built_with: Mapping[str, str] = field(default_factory=dict)

    @property
    def recipe(self) -> str:
        return recipe_of(self.inputs)

    def encoded(self) -> bytes:
        """Serialise it as JSON, with secrets redacted."""
        facts = {"format": FORMAT, **asdict(self), "inputs": redacted(self.inputs)}
        return json.dumps(facts, indent=2, sort_keys=True).encode() + b"\n"

    @classmethod
    def parse(cls, data: bytes) -> Self | None:
        """Parse a manifest, or return None if it is damaged."""
        try:
            facts = json.loads(data)
            wheel, sha256 = facts["wheel"], facts["sha256"]
            sound = _WHEEL_NAME.fullmatch(wheel) and DIGEST.fullmatch(sha256)
            if sound and facts["format"] == FORMAT:
                layout, tools = list(facts.get("layout", ())), dict(facts.get("built_with", {}))
                return cls(wheel, sha256, dict(facts["inputs"]), layout, tools)
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        return None

    @classmethod
    def of_entry(cls, entry: Path) -> Self | None:
        """Read a cache entry's manifest, or return None if it is missing or damaged."""
        try:
            return cls.parse((entry / MANIFEST).read_bytes())
        except OSError:
            return None


def recipe_of(inputs: Mapping[str, object]) -> str:
    """Return the recipe's name from a build's inputs."""
    recipe = inputs.get("recipe")
    return str(recipe.get("name", "")) if isinstance(recipe, Mapping) else ""
