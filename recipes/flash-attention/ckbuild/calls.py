"""The calls that flash-attention's torch glue can make to CK's dispatchers.

Leaving a call out here cannot give a wrong result, since the pruned dispatcher refuses it.
"""

BOTH = (False, True)
POINTER = (None, "set")

# The values that the glue gives each field of a dispatcher's traits `t` and arguments `a`.
# The dispatcher may find anything in a field that is not named in this module.
FIELDS: dict[str, tuple[object, ...]] = {
    "data_type": ("fp16", "bf16"),
    "hdim_q": tuple(range(8, 257, 8)),
    "is_group_mode": BOTH,
    "mask_type": ("no_mask", "mask_top_left", "mask_bottom_right", "window_generic"),
    "bias_type": ("no_bias", "alibi"),
    "rope_type": ("none", "interleaved", "half_rotated"),
    "has_dropout": BOTH,
    "is_deterministic": BOTH,
    "has_logits_soft_cap": BOTH,
    "block_table_ptr": POINTER,
    "seqlen_k_ptr": POINTER,
    "cu_seqlen_k_ptr": POINTER,
    "is_v_rowmajor": (True,),
    "has_lse": (True,),
    "has_dbias": (False,),
    "has_sink": (False,),
    "is_store_randval": (False,),
    "skip_min_seqlen_q": (False,),
    "do_fp8_static_quant": (False,),
    "qscale_type": ("no_scale",),
}
LENGTHS = ("seqlen_q", "seqlen_k", "max_seqlen_q", "max_seqlen_k")
SAME_AS = {"hdim_v": "hdim_q"}

# What else holds for every call to each dispatcher. Only the paged varlen path takes split-KV in
# group mode, and only the KV cache path in batch mode, where it always passes the lengths. A soft
# cap with dropout goes to Triton (ck-softcap.patch).
ALWAYS = {
    "fwd": "!(t.has_logits_soft_cap && t.has_dropout)",
    "fwd_appendkv": "true",
    "fwd_splitkv": "(t.is_group_mode && a.block_table_ptr != nullptr)"
    " || (!t.is_group_mode && a.seqlen_k_ptr != nullptr)",
    "bwd": "true",
}
