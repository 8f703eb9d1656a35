"""Runs on the simulator, in the benchmark's venv: `first_use_program.py FUNCTION` prints JSON."""

import ctypes
import json
import resource
import sys
import time
from pathlib import Path

import torch


def generate() -> dict[str, float]:
    """The CPU time of each kernel that a Llama calls. The text grows past a multiple of 128."""
    from flash_attn import gfxsmith_first_use as loader
    from transformers import AutoModelForCausalLM, LlamaConfig

    taken, library = {}, loader.library

    def timed(archive: str, kernel: str, lacking: str) -> object:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        path = library(archive, kernel, lacking)
        taken[kernel] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        return path

    loader.library = timed
    heads = {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 128}
    sizes = {"hidden_size": 512, "intermediate_size": 64, "vocab_size": 64, "num_hidden_layers": 1}
    model = AutoModelForCausalLM.from_config(
        LlamaConfig(**heads, **sizes), dtype=torch.bfloat16, attn_implementation="flash_attention_2"
    )
    prompt = torch.randint(3, 64, (1, 126)).cuda()
    model.cuda().generate(prompt, min_new_tokens=5, max_new_tokens=5, do_sample=False)
    return taken


def host_time() -> float:
    """The least CPU microseconds of a decoding call. It is captured, so that no kernel runs."""
    import flash_attn_2_cuda
    import rig_host_tensors

    hip = ctypes.CDLL(None)
    backend = ctypes.CDLL(str(Path(rig_host_tensors.__file__).with_suffix(".backend")))
    q, k = (torch.zeros(1, *shape, 128).bfloat16().cuda() for shape in ((1, 4), (20, 1)))
    arguments = (q, k, k, None, None, 0.0, 1.0, True, -1, -1, 0.0, False, None)
    flash_attn_2_cuda.fwd(*arguments)
    stream, graph, rounds = ctypes.c_void_p(), ctypes.c_void_p(), []
    hip.hipStreamCreate(ctypes.byref(stream))
    backend.host_tensors_use_stream(stream)
    for _ in range(200):
        hip.hipStreamBeginCapture(stream, 2)  # relaxed, as the rig's allocator may call HIP
        before = time.thread_time()
        for _ in range(50):
            flash_attn_2_cuda.fwd(*arguments)
        rounds.append((time.thread_time() - before) / 50 * 1e6)
        hip.hipStreamEndCapture(stream, ctypes.byref(graph))
        hip.hipGraphDestroy(graph)
    return min(rounds)


if __name__ == "__main__":
    print(json.dumps({"generate": generate, "host_time": host_time}[sys.argv[1]]()))
