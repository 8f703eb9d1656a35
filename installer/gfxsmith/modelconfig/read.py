"""Loads a model's config and derives its needs. Where the config is unclear, they are widened."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import read_text
from gfxsmith.modelconfig import attention
from gfxsmith.modelconfig.attention import Part, dtypes, head_dims, mentions_heads, parts_of
from gfxsmith.modelconfig.hub import HubName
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


def read_needs(
    reference: str,
    *,
    training: bool,
    fetch: Callable[[str], Path],
    environ: Mapping[str, str] = os.environ,
) -> ModelNeeds:
    """Load a model's config, and return what it needs of an attention kernel.

    `reference` is a config.json, a model directory or a hub name; `fetch` downloads the last.
    """
    return needs_of(load_config(reference, fetch, environ), name=reference, training=training)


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


# Loading a config from a path or a hub name.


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
