"""Launches kernels on one GPU through the HIP library: `hip.py FOLDER`.

FOLDER holds request.json, the code (an object, or HIP source) and a file for each buffer, which is
replaced by what the kernel left in it. reply.json names each call before it is made, so that it
tells where a crash or a hang was.
"""

import ctypes
import json
import os
import sys
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from ctypes.util import find_library
from pathlib import Path
from typing import Any, NoReturn

# From hip_runtime_api.h. Without them ctypes would cut pointers and sizes to 32 bits.
SIGNATURES: dict[str, list[Any]] = {
    "hipInit": [c_uint],
    "hipSetDevice": [c_int],
    "hipModuleLoadData": [POINTER(c_void_p), c_void_p],
    "hipModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "hipMalloc": [POINTER(c_void_p), c_size_t],
    "hipMemcpy": [c_void_p, c_void_p, c_size_t, c_int],
    "hipModuleLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, POINTER(c_void_p)],
    "hipDeviceSynchronize": [],
    "hipFree": [c_void_p],
    "hipModuleUnload": [c_void_p],
}
TO_DEVICE, TO_HOST = 1, 2
BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 3


class Hip:
    def __init__(self, library: str | None, folder: Path) -> None:
        self._folder = folder
        self.path = library or find_library("amdhip64") or ""
        if not self.path:
            self.stop(call="find", error="no library")
        self.reply(call="dlopen")
        load_code_object_manager(Path(self.path).parent)
        try:
            self._library = ctypes.CDLL(self.path)
            self._library.hipGetErrorName.restype = c_char_p
            for name, types in SIGNATURES.items():
                getattr(self._library, name).argtypes = types
        except (OSError, AttributeError) as error:
            self.stop(call="dlopen", error=str(error))

    def __call__(self, name: str, *arguments: object) -> None:
        self.reply(call=name)
        if status := getattr(self._library, name)(*arguments):
            self.stop(call=name, error=self._library.hipGetErrorName(status).decode())

    def reply(self, **facts: object) -> None:
        pending = self._folder / "reply.pending"
        pending.write_text(json.dumps({"library": self.path, **facts}), encoding="utf-8")
        pending.replace(self._folder / "reply.json")

    def stop(self, **facts: object) -> NoReturn:
        self.reply(**facts)
        os._exit(0)  # some ROCm releases hang or crash in their exit handlers


def load_code_object_manager(folder: Path) -> None:
    """HIP opens it by its versioned name, and finds no device without it. PyTorch's wheels keep
    it under the bare name, so only a copy that is already loaded can answer.
    """
    path = folder / "libamd_comgr.so"
    if path.is_file() and not path.is_symlink():
        with suppress(OSError):
            ctypes.CDLL(str(path))


def compile_source(hip: Hip, source: bytes, arch: str) -> bytes:
    """hiprtc lies beside HIP's library."""
    hip.reply(call="hiprtc")
    beside = sorted(Path(hip.path).resolve().parent.glob("libhiprtc.so*"))
    rtc = ctypes.CDLL(str(beside[0]) if beside else find_library("hiprtc"))
    program, size = c_void_p(), c_size_t()
    rtc.hiprtcCreateProgram(byref(program), source, b"probe.hip", 0, None, None)
    options = (ctypes.c_char_p * 1)(f"--offload-arch={arch}".encode())
    if rtc.hiprtcCompileProgram(program, 1, options) or rtc.hiprtcGetCodeSize(program, byref(size)):
        hip.stop(call="hiprtc", error="a compile error")
    code = ctypes.create_string_buffer(size.value)
    rtc.hiprtcGetCode(program, code)
    return code.raw


def launch(hip: Hip, module: c_void_p, call: dict[str, Any], folder: Path) -> None:
    function = c_void_p()
    hip("hipModuleGetFunction", byref(function), module, call["kernel"].encode())
    buffers = []
    for name in call["buffers"]:
        data, pointer = (folder / name).read_bytes(), c_void_p()
        hip("hipMalloc", byref(pointer), len(data))
        hip("hipMemcpy", pointer, data, len(data), TO_DEVICE)
        buffers.append((folder / name, pointer, len(data)))

    arguments = (c_void_p * len(buffers))(*(pointer for _, pointer, _ in buffers))
    size = c_size_t(ctypes.sizeof(arguments))
    extra = (c_void_p * 5)(
        BUFFER_POINTER, ctypes.addressof(arguments), BUFFER_SIZE, ctypes.addressof(size), END
    )
    hip("hipModuleLaunchKernel", function, *call["grid"], call["block"], 1, 1, 0, None, None, extra)
    hip("hipDeviceSynchronize")

    for path, pointer, length in buffers:
        result = ctypes.create_string_buffer(length)
        hip("hipMemcpy", result, pointer, length, TO_HOST)
        hip("hipFree", pointer)
        path.write_bytes(result.raw)


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_bytes())
    hip = Hip(request["library"], folder)
    hip("hipInit", 0)
    hip("hipSetDevice", request["device"])
    image, module = (folder / "code").read_bytes(), c_void_p()
    if arch := request["compile_for"]:
        image = compile_source(hip, image, arch)
    hip("hipModuleLoadData", byref(module), image)
    for call in request["launches"]:
        launch(hip, module, call, folder)
    hip("hipModuleUnload", module)
    hip.stop(call="exit", done=True, simulated=hasattr(ctypes.CDLL(None), "rj_vm_create"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
