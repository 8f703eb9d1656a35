"""A model's needs, from its config. Where the config leaves a doubt, they are widened."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gfxsmith.errors import UsageError
from gfxsmith.model.needs import ModelNeeds
from gfxsmith.modelconfig import traits
from gfxsmith.modelconfig.dtypes import dtypes
from gfxsmith.modelconfig.heads import head_dims, mentions_heads
from gfxsmith.modelconfig.locate import HINT, load_config
from gfxsmith.modelconfig.parts import Part, parts_of

# flash-attention's Python layer pads heads to a multiple of 8, so these stand for every size.
EVERY_HEAD_DIM = frozenset(range(8, 257, 8))

# Parts that have attention, even when they say nothing of it.
_TOWERS = ("text_config", "llm_config", "language_config", "vision_config", "audio_config")
_SENSES = ("vision", "visual", "audio")
# Keys that name a vision tower without describing it, and the head sizes of CLIP and SigLIP.
_NAMED_TOWERS = ("mm_vision_tower", "vision_tower", "img_processor", "embd_layer")
_USUAL_TOWER_HEAD_DIMS = frozenset({64, 72})


def read_needs(
    reference: str,
    *,
    training: bool,
    fetch: Callable[[str], Path],
    environ: Mapping[str, str] = os.environ,
) -> ModelNeeds:
    """`reference` is a config.json, a model folder or a hub name; `fetch` downloads the last."""
    return needs_of(load_config(reference, fetch, environ), name=reference, training=training)


def needs_of(config: Mapping[str, Any], *, name: str, training: bool) -> ModelNeeds:
    parts = parts_of(config, name)
    _require_model(parts)
    attending = _attending(parts)
    sizes, doubts = _head_dims(attending)
    if not any(part.path[-1:] == ("vision_config",) for part in parts):
        for key in filter(config.get, _NAMED_TOWERS):
            sizes |= _USUAL_TOWER_HEAD_DIMS
            doubts.append(f"{key} is not described, so CLIP's and SigLIP's head sizes are built")
    types, type_doubts = dtypes([parts[0], *attending])
    doubts += type_doubts + [part.family.doubt for part in attending if part.family.doubt]
    dropout = training and any(traits.dropout(part) for part in attending)
    silent = [part.label for part in attending if traits.dropout(part) is None]
    if training and silent and not dropout:
        dropout = True
        doubts.append(f"{silent[0]} names no attention dropout, so dropout is built")
    return ModelNeeds(
        name=name,
        head_dims=frozenset(sizes),
        dtypes=types,
        training=training,
        window=any(map(traits.window, attending)),
        softcap=any(map(traits.softcap, attending)),
        alibi=any(map(traits.alibi, attending)),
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
        raise UsageError(f"{top.source} is an adapter", hint=f"give the model under it: {base}")
    raise UsageError(
        f"{top.source} is not a model config: it has no model_type and no attention heads",
        hint=HINT,
    )


def _attending(parts: Sequence[Part]) -> list[Part]:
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
