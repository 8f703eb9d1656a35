"""A tensor-parallel layer, in a group of one. See docs/checks.md."""

import torch
import torch.distributed as dist
from megatron.core import ModelParallelConfig, parallel_state, tensor_parallel  # type: ignore[import-not-found]
from torch import Tensor


def gemm(a: Tensor, b: Tensor) -> Tensor:
    if not dist.is_initialized():  # one rank sends nothing, so it needs no RCCL
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        parallel_state.initialize_model_parallel()
    config = ModelParallelConfig(use_cpu_initialization=True, params_dtype=b.dtype)
    layer = tensor_parallel.ColumnParallelLinear(
        b.shape[1], b.shape[0], config=config, init_method=torch.nn.init.zeros_, bias=False
    ).to(b.device)
    layer.load_state_dict({"weight": b}, strict=False)
    out, _ = layer(a[:, None])
    return out[:, 0]
