"""A tiny Llama through the binding and through the server. See docs/checks.md."""

import io
import sysconfig
from contextlib import closing, redirect_stderr
from itertools import islice
from pathlib import Path
from typing import Any

from gfxsmith_checks import gguf_model  # type: ignore[import-not-found]

# A batch and a single token go through different kernels.
PROMPT, NEXT = gguf_model.PROMPT, 11


def llama_cpp_logits(gpu: int | None) -> tuple[list[list[float]], bool]:
    """The logits after the prompt and after one more token, and whether the GPU computed them."""
    model, on_gpu = _load(gpu, batch=len(PROMPT))
    with closing(model):
        model.eval(PROMPT)
        model.eval([NEXT])
        return model.scores[len(PROMPT) - 1 : len(PROMPT) + 1].tolist(), on_gpu


def llama_cpp_logits_reference() -> object:
    return gguf_model.logits_of([*PROMPT, NEXT])[-2:]


def llama_cpp_tokens(gpu: int | None) -> tuple[object, bool]:
    """Generate with a batch of one, which needs ggml's own kernels and none of rocBLAS."""
    model, on_gpu = _load(gpu, batch=1)
    with closing(model):
        tokens = list(islice(model.generate(PROMPT, temp=0, repeat_penalty=1), gguf_model.COUNT))
    return gguf_model.judge(tokens), on_gpu


def llama_server_tokens(gpu: int | None) -> object:
    if not (program := Path(sysconfig.get_path("scripts"), "llama-server")).exists():
        raise NotImplementedError("there is no llama-server in this environment")
    return gguf_model.generate(program, gpu)


def _load(gpu: int | None, batch: int) -> tuple[Any, bool]:
    import llama_cpp  # type: ignore[import-not-found]

    gguf_model.write_model(Path("tiny.gguf"))
    with redirect_stderr(io.StringIO()) as log:
        model = llama_cpp.Llama(
            "tiny.gguf",
            n_ctx=gguf_model.CONTEXT,
            n_batch=batch,
            n_threads=1,
            n_threads_batch=1,
            logits_all=True,
            n_gpu_layers=0 if gpu is None else -1,
            split_mode=llama_cpp.LLAMA_SPLIT_MODE_NONE,
            main_gpu=-1 if gpu is None else gpu,
        )
    return model, f"ROCm{gpu} model buffer size" in log.getvalue()
