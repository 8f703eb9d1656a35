"""Names on the Hugging Face hub, and where its clients keep what they have downloaded."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.files import read_text

_WORD = r"\w[\w.-]{0,95}"
_NAME = re.compile(
    rf"(?:https://(?:huggingface\.co|hf\.co)/)?({_WORD}/{_WORD})/?"
    rf"(?:@({_WORD}(?:/{_WORD}){{0,3}}))?",
    re.ASCII,
)


@dataclass(frozen=True, slots=True)
class HubName:
    repo: str
    revision: str

    @classmethod
    def parse(cls, text: str) -> "HubName | None":
        """Read `org/name`, or the address of its page, with an optional `@revision`."""
        found = _NAME.fullmatch(text.strip())
        if not found or found[1].lower().endswith(".json"):
            return None
        return cls(found[1], found[2] or "main")

    @property
    def folder_name(self) -> str:
        return "models--" + self.repo.replace("/", "--")

    def snapshot(self, environ: Mapping[str, str]) -> Path:
        """Where huggingface_hub has this revision's files, if it has any."""
        cache = environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE")
        folder = Path(cache or hub_home(environ) / "hub").expanduser() / self.folder_name
        ref = folder / "refs" / self.revision
        return folder / "snapshots" / (read_text(ref).strip() if ref.is_file() else self.revision)


def hub_home(environ: Mapping[str, str]) -> Path:
    caches = environ.get("XDG_CACHE_HOME") or Path(environ.get("HOME", "~"), ".cache")
    return Path(environ.get("HF_HOME") or Path(caches, "huggingface")).expanduser()
