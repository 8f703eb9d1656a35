"""Call a recipe's check functions under an environment's own Python, to check or to time them.

    python torch_ops.py FOLDER

FOLDER/request.json lists the calls. Tensors travel as raw bytes, as there may be no numpy. Each
outcome is appended to FOLDER/replies.jsonl at once, so that a crash loses only the call in hand.
The first line describes the device. Nothing is judged here. torch is imported only where the
request says so: a call that gives a plain value can do without it.
"""

import ctypes
import importlib.util
import json
import os
import runpy
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

Json = dict[str, Any]
DTYPES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i32": "int32",
    "i8": "int8",
    "f8": "float8_e4m3fn",
}
SAMPLE_S = 0.02
BLOCKING_SYNC = 4  # hipDeviceScheduleBlockingSync


class Unavailable(Exception):
    """Nothing is broken, but the calls cannot be made here."""


def open_device(request: Json) -> Json:
    import torch

    facts = {"torch": torch.__version__, "hip": torch.version.hip, "name": "CPU", "arch": ""}
    if request["interpret"]:
        stand_in_for_the_gpu(request["interpret"])
    if request["device"] == "cpu" or (request["hip_only"] and not torch.version.hip):
        return facts
    if is_simulated():
        sleep_while_waiting()
    torch.cuda.set_device(request["device"])
    device = torch.cuda.get_device_properties(request["device"])
    arch = device.gcnArchName.split(":")[0].removesuffix("-strict") if torch.version.hip else ""
    if arch.startswith("gfx94"):
        DTYPES["f8"] = "float8_e4m3fnuz"
    return facts | {"name": device.name, "arch": arch}


def is_simulated() -> bool:
    """Tell whether AMD's simulator is in this process, and answers for the driver."""
    return hasattr(ctypes.CDLL(None), "rj_vm_create")


def sleep_while_waiting() -> None:
    """HIP's default is to spin, which takes a core from the simulator."""
    mapped = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    for path in {line[line.index("/") :] for line in mapped if "/libamdhip64.so" in line}:
        ctypes.CDLL(path).hipSetDeviceFlags(BLOCKING_SYNC)


def show_only(device: str) -> str:
    """Without torch there is no common way to choose a GPU, so the others are hidden."""
    number = int(device.partition(":")[2])
    masks = [name for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if os.getenv(name)]
    own = os.environ[masks[0]].split(",")[number].strip() if masks else str(number)
    os.environ.update(dict.fromkeys(["HIP_VISIBLE_DEVICES", *masks], own))
    return "cuda:0"


def stand_in_for_the_gpu(arch: str) -> None:
    """Kernels ask Triton's driver for the target, and autotuners for a timer, even interpreted."""
    for module in ("triton", "numpy"):
        if importlib.util.find_spec(module) is None:
            raise Unavailable(f"Triton's interpreter needs {module}, which is not installed")
    import triton
    from triton.backends.compiler import GPUTarget

    target = GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_benchmarker=lambda: None)
    triton.runtime.driver.set_active(driver)
    if triton.__version__.startswith(tuple(f"3.{minor}." for minor in range(7))):
        mend_loop_bounds(importlib.import_module("triton.runtime.interpreter"))


def mend_loop_bounds(interpreter: Any) -> None:
    """Before Triton 3.7, the interpreter calls int() on a 1-d array, which numpy 2.4 refuses."""
    upstream = interpreter._patch_lang_tensor

    def patch(tensor: Any, *rest: object) -> None:
        upstream(tensor, *rest)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = patch


def load(spec: Json, folder: Path, device: str) -> Any:
    import torch

    dtype = getattr(torch, DTYPES[spec["dtype"]])
    if "file" not in spec:
        return torch.empty(spec["shape"], device=device).uniform_(-2, 2).to(dtype)
    data = bytearray((folder / spec["file"]).read_bytes())
    return torch.frombuffer(data, dtype=dtype).reshape(spec["shape"]).to(device)


def save(outputs: Any, folder: Path, prefix: str) -> Json:
    saved = {}
    for name, tensor in (outputs if isinstance(outputs, dict) else {"out": outputs}).items():
        values = tensor.detach().cpu().float().contiguous()
        file = f"{prefix}.{name}"
        (folder / file).write_bytes(ctypes.string_at(values.data_ptr(), 4 * values.numel()))
        saved[name] = {"file": file, "shape": list(values.shape), "on": tensor.device.type}
    return saved


def wait_for(device: str) -> None:
    import torch

    if device != "cpu":
        torch.cuda.synchronize()


def poison(device: str) -> None:
    """Make fresh memory hold NaNs, so that an unwritten output cannot be an earlier call's."""
    import torch

    if device == "cpu":
        torch.set_deterministic_debug_mode("warn")  # which makes torch.empty fill
        return
    # On a GPU that mode would change the kernels, so fill both pools of the allocator.
    torch.cuda.empty_cache()
    if is_simulated():  # its tensors fit the small pool, and a copy needs none of torch's kernels
        blocks = [torch.full((2**20,), 255, dtype=torch.uint8).to(device) for _ in range(2)]
    else:
        sizes = [2**26] + [2**20] * 16
        blocks = [torch.full((size,), 255, dtype=torch.uint8, device=device) for size in sizes]
    del blocks


def measure(
    call: Callable[[], object], device: str, warmup: int, repeats: int, timeout_s: int
) -> list[float]:
    """Seconds per call. Each sample queues enough calls to hide the cost of waiting for the GPU."""

    def sample(calls: int) -> float:
        signal.alarm(timeout_s)  # however many samples there are, each has the whole limit
        wait_for(device)
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait_for(device)
        return (time.perf_counter() - start) / calls

    calls = 1 + int(SAMPLE_S / sample(3))
    for _ in range(warmup):
        sample(calls)
    return [sample(calls) for _ in range(repeats)]


def perform(script: Json, job: Json, folder: Path, device: str) -> Json:
    if not job["timing"]:
        poison(device)
    inputs = {name: load(spec, folder, device) for name, spec in job["inputs"].items()}
    reply: Json = {}
    if job["reference"]:
        exact = {name: tensor.cpu().double() for name, tensor in inputs.items()}
        reply["expected"] = save(script[job["reference"]](**exact), folder, f"{job['id']}.right")
    call = partial(script[job["function"]], **inputs, **job["settings"])
    observe = script.get("observe", lambda call, backend: (call(), None))
    outputs, reply["backend"] = observe(call, job["backend"])
    wait_for(device)
    if job["timing"]:
        return reply | {"seconds": measure(call, device, **job["timing"])}
    return reply | {"outputs": save(outputs, folder, f"{job['id']}.made")}


def evaluate(script: Json, job: Json, folder: Path, device: str) -> Json:
    """A call that makes its own inputs. Unless it is for the CPU only, it says where it ran."""
    call = partial(script[job["function"]], **job["settings"])
    gpu = None if device == "cpu" else int(device.partition(":")[2])
    answer = (call(), False) if job["cpu_only"] else call(gpu)
    if not (isinstance(answer, tuple) and len(answer) == 2):
        raise TypeError(f"{job['function']} must return a value, and whether a GPU computed it")
    reply = {"value": answer[0], "on_gpu": answer[1] is True}
    if job["reference"]:
        reply["right"] = script[job["reference"]]()
    json.dumps(reply)  # so that a value which cannot travel is this call's error
    return reply


def attempt(step: Callable[[], Json], timeout_s: int) -> Json:
    """SIGALRM has no handler, so it ends the process even while it waits inside the driver."""
    signal.alarm(timeout_s)
    try:
        return step()
    except Exception as error:
        return {"error": str(error), "kinds": [kind.__name__ for kind in type(error).__mro__]}


def offer_shared_checks() -> None:
    """Let a script import the package beside this file as gfxsmith_checks. Nothing of it loads."""
    package = ModuleType("gfxsmith_checks")
    package.__path__ = [str(Path(__file__).resolve().with_name("checking"))]
    sys.modules[package.__name__] = package


def main() -> None:
    if Path(sys.path[0]) == Path(__file__).resolve().parent:
        del sys.path[0]  # the other probes would shadow the environment's modules
    offer_shared_checks()
    folder = Path(sys.argv[1])
    request = json.loads((folder / "request.json").read_text())
    os.environ["TRITON_INTERPRET"] = "1" if request["interpret"] else "0"
    if not request["torch"] and request["device"] != "cpu":
        request["device"] = show_only(request["device"])
    script: Json = {}

    def start() -> Json:
        facts = open_device(request) if request["torch"] else {}
        if not (request["torch"] and request["hip_only"]) or facts["hip"]:
            script.update(runpy.run_path(request["script"]))
            if "prepare" in script and (reason := script["prepare"](bool(request["interpret"]))):
                raise Unavailable(reason)
        return facts | {"simulated": is_simulated()}

    steps = [
        partial(evaluate if job["gives_value"] else perform, script, job, folder, request["device"])
        for job in request["jobs"]
    ]
    with (folder / "replies.jsonl").open("w", buffering=1) as replies:
        facts = attempt(start, request["timeout_s"])
        replies.write(json.dumps(facts) + "\n")
        for step in steps if script and "error" not in facts else ():
            replies.write(json.dumps(attempt(step, request["timeout_s"])) + "\n")


if __name__ == "__main__":
    main()
    os._exit(0)  # some ROCm releases hang in their exit handlers
