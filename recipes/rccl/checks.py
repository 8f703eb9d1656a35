"""A group of one, and an all-reduce with the next GPU of the same arch. See docs/checks.md.

The second rank runs this file.
"""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

PATIENCE = timedelta(minutes=3)


def _peers(gpu: int) -> list[int]:
    count = torch.cuda.device_count()
    archs = [getattr(torch.cuda.get_device_properties(n), "gcnArchName", "") for n in range(count)]
    ring = ((gpu + step) % count for step in range(1, count))
    return [other for other in ring if archs[other] == archs[gpu]][:1]


def _reduce(gpu: int, rank: int, ranks: int) -> Tensor:
    """The ranks hold unequal shares of 1, 2, 3, 4."""
    torch.cuda.set_device(gpu)
    store = dist.FileStore(str(Path("rccl.store").absolute()), ranks)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=ranks, timeout=PATIENCE)
    share = (0.25, 0.75)[rank] if ranks == 2 else 1.0
    values = torch.arange(1.0, 5.0, device=f"cuda:{gpu}") * share
    dist.all_reduce(values)
    torch.cuda.synchronize()
    return values


def rccl_starts(gpu: int) -> tuple[list[float], bool]:
    """RCCL loads and opens the GPU. With one rank it has nothing to add, and runs no kernel."""
    values = _reduce(gpu, 0, 1)
    return values.tolist(), values.is_cuda


def rccl_all_reduce(gpu: int) -> tuple[list[float], bool]:
    if not (others := _peers(gpu)):
        raise NotImplementedError("an all-reduce needs a second GPU of this arch")
    peer = subprocess.Popen([sys.executable, "-B", __file__, str(others[0])])
    values = _reduce(gpu, 0, 2)
    peer.wait()
    return values.tolist(), values.is_cuda


if __name__ == "__main__":
    _reduce(int(sys.argv[1]), 1, 2)
    os._exit(0)  # some ROCm releases hang in their exit handlers
