"""Its llama.cpp generates tokens, on the GPU and not on the CPU. See docs/checks.md."""

import os
from pathlib import Path

import llama_cpp_binaries  # type: ignore[import-not-found]
from gfxsmith_checks import gguf_model  # type: ignore[import-not-found]


def textgen_tokens(gpu: int | None) -> object:
    """The server is started as modules/llama_cpp_server.py starts it."""
    program = Path(llama_cpp_binaries.get_binary_path())
    directories = filter(None, (os.environ.get("LD_LIBRARY_PATH"), str(program.parent)))
    return gguf_model.generate(program, gpu, {"LD_LIBRARY_PATH": ":".join(directories)})
