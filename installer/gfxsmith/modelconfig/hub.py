"""Hub names, Hugging Face's local cache, and downloading a config.json from the hub or a mirror."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from gfxsmith.base.errors import FetchError, UsageError
from gfxsmith.base.files import decode, json_digest, publishing, read_text
from gfxsmith.base.http import HttpError, Net, is_secure
from gfxsmith.base.urls import redact

ENDPOINT = "https://huggingface.co"
_CACHE_FORMAT = 1
_LOCAL_INSTEAD = "or give the path of its config.json"
_WORD = r"\w[\w.-]{0,95}"
_NAME = re.compile(
    rf"(?:https://(?:huggingface\.co|hf\.co)/)?({_WORD}/{_WORD})/?"
    rf"(?:@({_WORD}(?:/{_WORD}){{0,3}}))?",
    re.ASCII,
)


@dataclass(frozen=True, slots=True)
class HubName:
    """A repository and revision on the Hugging Face hub."""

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
        """Return the directory in which huggingface_hub would cache this revision's files."""
        cache = environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE")
        directory = Path(cache or hub_home(environ) / "hub").expanduser() / self.folder_name
        ref = directory / "refs" / self.revision
        return (
            directory / "snapshots" / (read_text(ref).strip() if ref.is_file() else self.revision)
        )


def hub_home(environ: Mapping[str, str]) -> Path:
    """Return Hugging Face's home directory, HF_HOME."""
    caches = environ.get("XDG_CACHE_HOME") or Path(environ.get("HOME", "~"), ".cache")
    return Path(environ.get("HF_HOME") or Path(caches, "huggingface")).expanduser()


def fetch_config(reference: str, *, net: Net, cache_dir: Path, environ: Mapping[str, str]) -> Path:
    """Download a config once: a later build, also offline, must choose the same kernels."""
    name = HubName.parse(reference)
    if name is None:
        raise UsageError(f"{reference!r} is not a hub name", hint="write org/name[@revision]")
    endpoint = (environ.get("HF_ENDPOINT", "").strip() or ENDPOINT).rstrip("/")
    url = f"{endpoint}/{name.repo}/resolve/{quote(name.revision, safe='')}/config.json"
    path = cache_dir / f"v{_CACHE_FORMAT}" / name.folder_name / f"{json_digest(url)[:16]}.json"
    if path.is_file():
        return path
    if net.offline or environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise FetchError(
            f"the config of {reference} has not been downloaded, and offline mode is on",
            hint=f"run `gfxsmith fetch` with this model while online, {_LOCAL_INSTEAD}",
        )
    # A project's [mirrors] can send the request anywhere. HF_ENDPOINT is set by the user.
    token = _token(environ) if is_secure(url) and net.mirrored(url) == url else ""
    try:
        body, _ = net.get(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    except HttpError as error:
        raise _explained(error, name, has_token=bool(token)) from error
    try:
        json.loads(decode(body))
    except (ValueError, RecursionError) as error:
        raise FetchError(
            f"{redact(url)} did not answer with JSON",
            hint=f"check HF_ENDPOINT and any proxy, {_LOCAL_INSTEAD}",
        ) from error
    with publishing(path) as pending:
        pending.write_bytes(body)
    return path


def _token(environ: Mapping[str, str]) -> str:
    """Read the token from its variable, or else from the file that `hf auth login` writes."""
    token = environ.get("HF_TOKEN") or environ.get("HUGGING_FACE_HUB_TOKEN") or ""
    saved = Path(environ.get("HF_TOKEN_PATH") or hub_home(environ) / "token")
    token = (token or (read_text(saved) if saved.is_file() else "")).strip()
    # requests would quote a header that it refuses, token and all.
    if not (token.isascii() and token.isprintable()):
        raise UsageError(
            "the Hugging Face token has invalid characters",
            hint=f"check HF_TOKEN and {saved}",
        )
    return token


def _explained(error: HttpError, name: HubName, *, has_token: bool) -> FetchError:
    # The hub gives one answer for private and for missing models to those who are not logged in.
    if error.status in (401, 403):
        remedy = (
            "check that HF_TOKEN may read it"
            if has_token
            else "set HF_TOKEN (only the hub, or an https HF_ENDPOINT, gets it)"
        )
        return FetchError(
            f"{name.repo} is gated, private or misspelt (HTTP {error.status})",
            hint=f"accept its terms on its page and {remedy}, {_LOCAL_INSTEAD}",
        )
    if error.status == 404:
        return FetchError(
            f"the hub has no config.json for {name.repo} at {name.revision}, "
            "and there is no such local path",
            hint="check the name; for a GGUF or LoRA give the base model, "
            "and for a diffusers pipeline its directory",
        )
    return FetchError(error.message, hint=f"try again later, {_LOCAL_INSTEAD}")
