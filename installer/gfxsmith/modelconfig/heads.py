"""The sizes of one part's attention heads, as they reach the kernel."""

from gfxsmith.modelconfig.parts import Part

_SIZE = (
    "head_dim", "attention_head_dim", "d_kv", "kv_channels", "d_head", "dim_head", "head_size",
    "attention_head_size", "resampler_head_dim",
)  # fmt: skip
_SIZE_OF_SOME_LAYERS = ("global_head_dim", "swa_head_dim", "cross_head_dim")
_COUNT = ("num_attention_heads", "attention_heads", "num_heads", "n_heads", "n_head", "heads")
_WIDTH = (
    "hidden_size", "d_model", "n_embd", "n_embed", "embed_dim", "dim", "hidden_dim", "emb_dim",
    "width",
)  # fmt: skip
_STACKS = ("", "encoder_", "decoder_")


def mentions_heads(part: Part) -> bool:
    counts = (stack + key for stack in _STACKS for key in _COUNT)
    return any(part.values.get(key) is not None for key in (*_SIZE, *counts))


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
    for stack in _STACKS:
        counts = part.sizes(*(stack + key for key in _COUNT))
        widths = part.sizes(*(stack + key for key in _WIDTH), *_WIDTH) if counts else []
        if len(counts) == 1:
            counts *= len(widths)
        # One width and several counts is a pyramid (Swin), whose width grows with the count.
        sizes.update(width // count for width, count in zip(widths, counts, strict=False))
    return sizes - {0}
