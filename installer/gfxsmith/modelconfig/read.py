"""Reads what a model needs from its config, which is a file or is on the Hugging Face hub."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gfxsmith.base.errors import FetchError, UsageError
from gfxsmith.base.files import decode, json_digest, publishing, read_text
from gfxsmith.base.http import HttpError, Net, is_secure
from gfxsmith.base.urls import redact
from gfxsmith.modelconfig import attention
from gfxsmith.modelconfig.attention import Part, dtypes, head_dims, mentions_heads, parts_of
from gfxsmith.modelconfig.needs import ModelNeeds

# flash-attention's Python layer pads heads to a multiple of 8, so these stand for every size.
EVERY_HEAD_DIM = frozenset(range(8, 257, 8))
# Parts that have attention, even when they say nothing of it.
_TOWERS = ("text_config", "llm_config", "language_config", "vision_config", "audio_config")
_SENSES = ("vision", "visual", "audio")
# Keys that name a vision tower without describing it, and the head sizes of CLIP and SigLIP.
_NAMED_TOWERS = ("mm_vision_tower", "vision_tower", "img_processor", "embd_layer")
_USUAL_TOWER_HEAD_DIMS = frozenset({64, 72})
HINT = "give a model's config.json, its directory, or a hub name such as org/name"
_CONFIG = "config.json"
_PIPELINE = "model_index.json"
_QUOTED = re.compile(r"true|false|null|-?(0|[1-9]\d{0,15})(\.\d+)?(e[+-]?\d+)?", re.ASCII)
ENDPOINT = "https://huggingface.co"
_CACHE_FORMAT = 1
_LOCAL_INSTEAD = "or give the path of its config.json"
_WORD = r"\w[\w.-]{0,95}"
_NAME = re.compile(
    rf"(?:https://(?:huggingface\.co|hf\.co)/)?({_WORD}/{_WORD})/?"
    rf"(?:@({_WORD}(?:/{_WORD}){{0,3}}))?",
    re.ASCII,
)


def needs_of(config: Mapping[str, Any], *, name: str, training: bool) -> ModelNeeds:
    """Derive a model's needs from its parsed config."""
    parts = parts_of(config, name)
    _require_model(parts)
    attending = _attention_parts(parts)
    sizes, doubts = _head_dims(attending)
    if not any(part.path[-1:] == ("vision_config",) for part in parts):
        for key in filter(config.get, _NAMED_TOWERS):
            sizes |= _USUAL_TOWER_HEAD_DIMS
            doubts.append(f"{key} is not described, so CLIP's and SigLIP's head sizes are built")
    types, type_doubts = dtypes([parts[0], *attending])
    doubts += type_doubts + [part.family.doubt for part in attending if part.family.doubt]
    dropout = training and any(attention.dropout(part) for part in attending)
    silent = [part.label for part in attending if attention.dropout(part) is None]
    if training and silent and not dropout:
        dropout = True
        doubts.append(f"{silent[0]} names no attention dropout, so dropout is built")
    return ModelNeeds(
        name=name,
        head_dims=frozenset(sizes),
        dtypes=types,
        training=training,
        window=any(map(attention.window, attending)),
        softcap=any(map(attention.softcap, attending)),
        alibi=any(map(attention.alibi, attending)),
        dropout=dropout,
        doubts=tuple(dict.fromkeys(doubts)),
    )


def _require_model(parts: Sequence[Part]) -> None:
    top = parts[0]
    if not top.family.attention:
        raise UsageError(
            f"{top.source} is a {top.model_type} model, which does not use flash-attention",
            hint="leave it out of --for-model",
        )
    if top.model_type or top.values.get("architectures") or any(map(mentions_heads, parts)):
        return
    if base := top.values.get("base_model_name_or_path"):
        raise UsageError(f"{top.source} is an adapter", hint=f"give its base model: {base}")
    raise UsageError(
        f"{top.source} is not a model config: it has no model_type and no attention heads",
        hint=HINT,
    )


def _attention_parts(parts: Sequence[Part]) -> list[Part]:
    """The parts that have attention. If none says so, the whole model is taken to."""
    parts = [part for part in parts if part.family.attention]
    telling = [part for part in parts if mentions_heads(part)]

    def is_silent_tower(part: Part) -> bool:
        inside = [other for other in telling if other.path[: len(part.path)] == part.path]
        if part.path:
            return part.path[-1] in _TOWERS and not inside
        # A language model described at the top in words unknown to us, around a known tower.
        towers_only = all(other.path and other.path[0].startswith(_SENSES) for other in inside)
        return "vocab_size" in part.values and towers_only

    return [*telling, *filter(is_silent_tower, parts)] or parts[:1]


def _head_dims(parts: Sequence[Part]) -> tuple[set[int], list[str]]:
    sizes: set[int] = set()
    doubts = []
    for part in parts:
        found = head_dims(part)
        sizes |= found or EVERY_HEAD_DIM
        if not found:
            doubts.append(f"{part.label} does not give its head size, so every size is built")
    return sizes, doubts


def load_config(
    reference: str, fetch: Callable[[str], Path], environ: Mapping[str, str]
) -> dict[str, Any]:
    """Find and parse the config that a reference names.

    A path wins over a hub name, and Hugging Face's own cache over a download.
    """
    path = Path(os.path.expanduser(reference.strip()))  # noqa: PTH111 (keeps an unknown ~user)
    if reference.strip() and os.path.exists(path):  # noqa: PTH110 (False for too long a name)
        return _at(path)
    name = HubName.parse(reference)
    if name is None:
        raise UsageError(f"there is no file, directory or hub name {reference!r}", hint=HINT)
    snapshot = name.snapshot(environ)
    if (snapshot / _CONFIG).is_file() or (snapshot / _PIPELINE).is_file():
        return _at(snapshot)
    return _parsed(fetch(reference))


def _at(path: Path) -> dict[str, Any]:
    if not path.is_dir():
        return _pipeline(path.parent) if path.name == _PIPELINE else _parsed(path)
    if (path / _PIPELINE).is_file():
        return _pipeline(path)
    # Mistral's and Meta's own checkpoints have params.json, and a LoRA has only its adapter's.
    for name in (_CONFIG, "params.json", "adapter_config.json"):
        if (path / name).is_file():
            return _parsed(path / name)
    raise UsageError(f"the directory {path} has no {_CONFIG}", hint=HINT)


def _pipeline(directory: Path) -> dict[str, Any]:
    """A diffusers pipeline keeps each of its parts in a directory."""
    parts = {path.parent.name: _parsed(path) for path in sorted(directory.glob(f"*/{_CONFIG}"))}
    return {"_class_name": "DiffusionPipeline", **parts}


def _parsed(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(read_text(path), object_pairs_hook=_normalised)
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}", hint=HINT) from error
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply to be a model config", hint=HINT) from error
    if not isinstance(config, dict):
        raise UsageError(f"{path} is not a model config: it holds no JSON object", hint=HINT)
    return config


def _normalised(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Normalise a JSON object: keys in any letter case, and quoted numbers and booleans.

    A correctly spelt key wins.
    """
    exact_last = sorted(pairs, key=lambda pair: pair[0] == pair[0].strip().lower())
    return {key.strip().lower(): _unquoted(value) for key, value in exact_last}


def _unquoted(value: object) -> object:
    text = value.strip().lower() if isinstance(value, str) else ""
    return json.loads(text) if _QUOTED.fullmatch(text) else value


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
            "the Hugging Face token has invalid characters", hint=f"check HF_TOKEN and {saved}"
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
