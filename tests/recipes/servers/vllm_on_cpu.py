"""vLLM's command, with torch in place of its CPU kernels for attention and sampling.

Its workers import this file too. With PLANTED set, attention sees only the last token.
"""

import os
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline
from vllm import _cpu_ops
from vllm.platforms import CpuArchEnum, Platform

SOURCE = Path(sys.prefix, "source")
BOOKKEEPING = [
    *("prepare_prefill_inputs", "prepare_pos_seq_lens", "combine_sampled_and_draft_tokens"),
    *("post_update", "gather_block_table", "compute_slot_mapping"),
]


def compiled():
    """Two small files of the sdist, which torch compiles once."""
    files = (SOURCE / f"csrc/cpu/{name}.cpp" for name in ("input_batch", "block_table"))
    code = "#define CPU_TYPES_HPP\n" + "".join(f'#include "{file}"\n' for file in files)
    code += "using namespace cpu_utils;\n"
    os.environ["PATH"] += f":{sys.prefix}/bin"  # for ninja
    names = [f"{name}_cpu" for name in BOOKKEEPING]
    module = load_inline("ops", code, functions=names, build_directory=str(SOURCE))
    return {name: getattr(module, name) for name in names}


def store(key, value, key_cache, value_cache, slots, *_, **__):
    size = key_cache.shape[2]
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache[slots // size, :, slots % size] = new[: len(slots)]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **given):
    starts = query_start_loc.tolist()
    for row, length in enumerate(seq_lens.tolist()):
        start, end = starts[row : row + 2]
        blocks = block_table[row, : -(-length // key_cache.shape[2])].long()
        k, v = (
            c[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for c in (key_cache, value_cache)
        )
        distance = torch.arange(length - (end - start), length)[:, None] - torch.arange(length)
        mask = distance == 0 if os.getenv("PLANTED") else distance >= 0
        q = query[start:end].transpose(0, 1)
        out = F.scaled_dot_product_attention(q, k, v, mask, scale=given["scale"], enable_gqa=True)
        output[start:end] = out.transpose(0, 1)


_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: torch.empty(0)
_cpu_ops.cpu_attn_reshape_and_cache = store
_cpu_ops.cpu_attention_with_kv_cache = attend
_cpu_ops.gumbel_sample_cpu = lambda logits, *_: logits.argmax(-1)
vars(torch.ops._C).update(compiled())
torch.ops._C.init_cpu_memory_env = lambda *_: None
# On x86 it would insist on Triton's CPU backend, which PyPI does not have.
Platform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)

if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    main()
