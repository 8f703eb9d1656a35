"""ONNX Runtime's own sample model, with no fall to the CPU allowed. See docs/checks.md."""

from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-not-found]
from onnxruntime.datasets import get_example  # type: ignore[import-not-found]

PROVIDER = "MIGraphXExecutionProvider"
X = np.linspace(-4, 4, 60, dtype=np.float32).reshape(3, 4, 5)


def _use_migraphx(options: Any) -> None:
    import onnxruntime_ep_migraphx as plugin  # type: ignore[import-not-found]

    onnxruntime.register_execution_provider_library(PROVIDER, plugin.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]
    if not devices:
        raise LookupError(f"{PROVIDER} offers no device, so models would run on the CPU")
    options.add_provider_for_devices(devices[:1], {})
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")


def onnxruntime_sigmoid(gpu: int | None) -> tuple[Any, bool]:
    options = onnxruntime.SessionOptions()
    if gpu is not None:
        _use_migraphx(options)
    session = onnxruntime.InferenceSession(get_example("sigmoid.onnx"), options)
    session.disable_fallback()
    (y,) = session.run(None, {"x": X})
    return y.tolist(), session.get_providers()[0] == PROVIDER


def by_numpy() -> Any:
    return (1 / (1 + np.exp(-X.astype(np.float64)))).tolist()
