"""Reads the smoke kernel from its package, and proves that it is what was built."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.binaries.scan import scan
from gfxsmith.errors import UsageError, ValidationError
from gfxsmith.files import decode
from gfxsmith.validate.emulator.descriptor import symbol_bytes
from gfxsmith.validate.emulator.stops import Fault
from gfxsmith.validate.trials import KERNELS

SCHEMA = 1
MAX_FILE_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Kernel:
    """`code` was assembled from `text`."""

    arch: str
    compiler: str
    code: bytes
    text: str


def load_kernel(package: Path, arch: str) -> Kernel:
    try:
        return _load(package, arch)
    except (Fault, UsageError) as error:
        hint = f"run `gfxsmith install split-qkv --arch {arch}`"
        raise ValidationError(str(error), hint=hint) from error


def _load(package: Path, arch: str) -> Kernel:
    compiler, hashes = _manifest(package / "manifest.json")
    if arch not in hashes:
        raise Fault(f"the smoke kernel was built for {', '.join(hashes)}, not for {arch}")
    paths = package / f"{arch}.hsaco", package / f"{arch}.s"
    code, text = map(_unchanged, paths, hashes[arch])
    if (targets := sorted(scan(paths[0]).targets)) != [arch]:
        raise Fault(
            f"{paths[0].name} has code for {', '.join(targets) or 'no GPU'}, not for {arch}"
        )
    for name in KERNELS.values():
        symbol_bytes(code, f"{name}.kd")
    return Kernel(arch, compiler, code, decode(text))


def _manifest(path: Path) -> tuple[str, dict[str, tuple[str, str]]]:
    """The compiler, and for each arch the hashes of the code and the text."""
    try:
        manifest = json.loads(_read(path))
        if manifest["schema"] != SCHEMA:
            raise Fault(
                f"{path} is of format {manifest['schema']}, and this gfxsmith reads {SCHEMA}"
            )
        hashes = {arch: (both["code"], both["text"]) for arch, both in manifest["sha256"].items()}
        return str(manifest["compiler"]), hashes
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Fault(f"{path} is damaged") from error


def _unchanged(path: Path, sha256: str) -> bytes:
    data = _read(path)
    if hashlib.sha256(data).hexdigest() != sha256:
        raise Fault(f"{path} has changed since it was built: its sha256 is not the manifest's")
    return data


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Fault(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**10} KiB")
        return path.read_bytes()
    except OSError as error:
        raise Fault(f"cannot read {path}: {error.strerror}") from error
