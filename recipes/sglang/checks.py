"""The server generates tokens from a tiny model. See docs/checks.md."""

import sysconfig
from pathlib import Path

from gfxsmith_checks.hub_model import PROMPT, HubModel  # type: ignore[import-not-found]
from gfxsmith_checks.server import HOST, serving  # type: ignore[import-not-found]
from gfxsmith_checks.tokens import COUNT  # type: ignore[import-not-found]


def sglang_tokens(gpu: int | None) -> tuple[object, bool]:
    """The first start compiles aiter's kernels, for longer than SGLang's watchdog would wait."""
    model = HubModel()
    argv = [Path(sysconfig.get_path("scripts"), "sglang"), "serve", "--model-path", model.path]
    argv += ["--skip-tokenizer-init", "--skip-server-warmup", "--watchdog-timeout", "3600"]
    argv += ["--max-total-tokens", "1024", "--max-running-requests", "1"]
    argv += ["--device", "cpu", "--attention-backend", "torch_native"] * (gpu is None)
    sampling = {"max_new_tokens": COUNT, "temperature": 0, "ignore_eos": True}
    with serving(argv, {"SGLANG_HOST_IP": HOST}) as server:
        answer = server.ask("/generate", {"input_ids": PROMPT, "sampling_params": sampling})
        device = server.ask("/server_info")["device"]
    return model.judge(answer["output_ids"]), device == "cuda"
