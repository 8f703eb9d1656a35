"""The sizes of one part's attention heads, as they reach the kernel."""

import re

from gfxsmith.modelconfig.parts import Part

_SIZE = (
    "head_dim", "attention_head_dim", "d_kv", "kv_channels", "d_head", "dim_head", "head_size",
    "attention_head_size", "resampler_head_dim",
)  # fmt: skip
_SIZE_OF_SOME_LAYERS = (
    "global_head_dim",
    "swa_head_dim",
    "cross_head_dim",
    "perceiver_resampler_attention_head_dim",
)
_COUNT = ("num_attention_heads", "attention_heads", "num_heads", "n_heads", "n_head", "heads")
_WIDTH = (
    "hidden_size", "d_model", "n_embd", "n_embed", "embed_dim", "dim", "hidden_dim", "emb_dim",
    "width", "hidden_sizes",
)  # fmt: skip
# A further stack of layers in the same table: encoder_attention_heads, pred_num_attention_heads.
_STACK = re.compile(r"(\w{1,40}?_)(?:num_)?attention_heads")


def mentions_heads(part: Part) -> bool:
    keys = [stack + key for stack in _stacks(part) for key in _COUNT]
    # Around a text_config, a head size on its own serves something else, such as position codes.
    if "text_config" not in part.values:
        keys += (*_SIZE, "qk_nope_head_dim")
    return any(part.values.get(key) is not None for key in keys)


def head_dims(part: Part) -> set[int]:
    """Empty if the part does not tell."""
    sizes = _latent(part) or _stated(part) or _divided(part)
    if sizes:
        sizes.update(size for key in _SIZE_OF_SOME_LAYERS for size in part.sizes(key))
    (multiple, *_) = part.sizes("pad_head_dim_to_multiple_of") or [1]
    return {size + -size % multiple for size in sizes}


def _latent(part: Part) -> set[int]:
    """MLA: a query is two pieces joined, values are padded to match, and `head_dim` is neither."""
    plain = part.numbers("qk_nope_head_dim")
    if not plain:
        return set()
    query = int(plain[0] + sum(part.numbers("qk_rope_head_dim")[:1]))
    return {max([query, *part.sizes("v_head_dim")])} if query > 0 else set()


def _stated(part: Part) -> set[int]:
    # Where a family's `attention_head_dim` is its number of heads, it is no size.
    return set(part.sizes(*(key for key in _SIZE if key not in part.family.keys.values())))


def _divided(part: Part) -> set[int]:
    sizes: set[int] = set()
    for stack in _stacks(part):
        counts = part.sizes(*(stack + key for key in _COUNT))
        widths = part.sizes(*(stack + key for key in _WIDTH), *_WIDTH) if counts else []
        if len(counts) == 1:
            counts *= len(widths)
        # One width and several counts is a pyramid (Swin), whose width grows with the count.
        sizes.update(width // count for width, count in zip(widths, counts, strict=False))
    # SAM narrows some of its attention layers.
    sizes |= {size // rate for size in sizes for rate in part.sizes("attention_downsample_rate")}
    return sizes - {0}


def _stacks(part: Part) -> set[str]:
    """The prefixes under which this table describes stacks of layers."""
    found = filter(None, map(_STACK.fullmatch, part.stated))
    return {"", "encoder_", "decoder_", *(match[1] for match in found)}
