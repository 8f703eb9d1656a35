"""Builds the smoke kernel's wheel: for each arch, assembly text and the code object made from it.

The code object is assembled from the very text that ships, so emulating the text says something
about the bytes.
"""

import base64
import hashlib
import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

PACKAGE = "gfxsmith_split_qkv"
SOURCE = "split_qkv.hip"
# Fixed, since a newer compiler defaults to a version that an older runtime cannot load.
CODE_OBJECT_VERSION = "-mcode-object-version=5"
UNKNOWN_ARCH = re.compile(r"invalid target ID|unsupported HIP gpu architecture")


class UnknownArch(Exception):
    pass


def run(argv: list[str], cwd: Path) -> None:
    print("$", shlex.join(argv), flush=True)
    done = subprocess.run(argv, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = done.stdout.decode(errors="replace")
    print(output, end="", flush=True)
    if done.returncode and UNKNOWN_ARCH.search(output):
        raise UnknownArch
    if done.returncode:
        sys.exit(1)


def compile_kernel(arch: str, toolchain: dict[str, Any], folder: Path) -> tuple[bytes, bytes]:
    """The assembly text and the code object. Paths are relative, as hipcc uses a shell."""
    clang, lld, hipcc = toolchain["clang"], toolchain["lld"], toolchain["hipcc"]
    # hipcc looks for the arch's device libraries, as it will in every other build.
    compiler = [hipcc] if hipcc else [*clang, "-nogpulib"]
    text, relocatable, code = f"{arch}.s", f"{arch}.o", f"{arch}.hsaco"
    device = ["-x", "hip", "--offload-device-only", f"--offload-arch={arch}", "-nogpuinc"]
    plain = ["-O2", "-fuse-cuid=none", "-Qunused-arguments", CODE_OBJECT_VERSION]
    target = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}", CODE_OBJECT_VERSION]
    run([*compiler, *device, *plain, "-S", SOURCE, "-o", text], folder)
    run([*clang, *target, "-c", text, "-o", relocatable], folder)
    run([*lld, "-shared", "--no-undefined", relocatable, "-o", code], folder)
    return (folder / text).read_bytes(), (folder / code).read_bytes()


def write_wheel(package: dict[str, bytes], version: str, out: Path) -> Path:
    """The same files give the same bytes: fixed order, times and modes, and no compressor."""
    info = f"{PACKAGE}-{version}.dist-info"
    files = {f"{PACKAGE}/{name}": data for name, data in sorted(package.items())}
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {PACKAGE.replace('_', '-')}\nVersion: {version}\n"
        "Summary: The smoke kernel that gfxsmith validates an environment with\nLicense: MIT\n"
    ).encode()
    files[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: gfxsmith\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        record += f"{name},sha256={digest},{len(data)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    wheel = out / f"{PACKAGE}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data)
    return wheel


def assemble(request: dict[str, Any]) -> dict[str, Any]:
    toolchain = request["toolchain"]
    package = {"__init__.py": (Path(request["source"]) / "package.py").read_bytes()}
    hashes = {}
    for arch in request["archs"]:
        try:
            text, code = compile_kernel(arch, toolchain, Path(request["source"]))
        except UnknownArch:
            message = f"the compiler ({toolchain['clang_version']}) does not know {arch}"
            hint = "check the arch's spelling, or give --rocm a ROCm release that supports it"
            return {"error": {"message": message, "hint": hint}}
        package |= {f"{arch}.s": text, f"{arch}.hsaco": code}
        hashes[arch] = {
            "text": hashlib.sha256(text).hexdigest(),
            "code": hashlib.sha256(code).hexdigest(),
        }
    manifest = {"schema": 1, "compiler": toolchain["clang_version"], "sha256": hashes}
    package["manifest.json"] = json.dumps(manifest, indent=2, sort_keys=True).encode() + b"\n"
    return {"wheel": str(write_wheel(package, request["version"], Path(request["out"])))}


def main(step: str, request: str, reply: str) -> None:
    answer = assemble(json.loads(Path(request).read_bytes())) if step == "assemble" else {}
    Path(reply).write_text(json.dumps({"schema": 1, **answer}), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
