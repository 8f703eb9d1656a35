"""Small binaries of the formats that carry gfx code. They hold no instructions."""

import hashlib
import struct
import sys
import zipfile
import zlib

import msgpack

from gfxsmith.binaries.targets import MACHINES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

NOTE, NOBITS = 7, 8


def elf(sections, *, machine=62, flags=0, abi=0):
    """`sections` holds (name, bytes) or (name, bytes, type)."""
    sections = [(*section, 1)[:3] for section in sections]
    names = b"\0" + b"".join(name.encode() + b"\0" for name, _, _ in sections) + b".shstrtab\0"
    body, table = b"", bytes(64)
    for name, data, kind in [*sections, (".shstrtab", names, 3)]:
        name_at = names.index(b"\0" + name.encode() + b"\0") + 1
        table += struct.pack("<II16xQQ24x", name_at, kind, 64 + len(body), len(data))
        body += b"" if kind == NOBITS else data
    count = len(sections) + 2
    ident = b"\x7fELF\2\1\1\0" + bytes([abi]) + bytes(7)
    fields = (3, machine, 1, 0, 0, 64 + len(body), flags, 64, 0, 0, 64, count, count - 1)
    return ident + struct.pack("<HHIQQQIHHHHHH", *fields) + body + table


def code_object(target):
    """An arch that has no machine number is named in the metadata note alone."""
    arch, *modes = target.split(":")
    flags = next((number for number, name in MACHINES.items() if name == arch), 0xEE)
    for mode in modes:
        flags |= (2 + mode.endswith("+")) << (8 if mode.startswith("xnack") else 10)
    metadata = msgpack.packb({"amdhsa.target": f"amdgcn-amd-amdhsa--{target}"})
    note = struct.pack("<III", 7, len(metadata), 32) + b"AMDGPU\0\0" + metadata
    return elf([(".note", note, NOTE)], machine=224, flags=flags, abi=3)


def bundle_of(entries):
    """`entries` maps each id to its bytes."""
    offset = 32 + sum(24 + len(name) for name in entries)
    index = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    for name, data in entries.items():
        index += struct.pack("<QQQ", offset, len(data), len(name)) + name.encode()
        offset += len(data)
    return index + b"".join(entries.values())


def bundle(*targets):
    devices = {f"hipv4-amdgcn-amd-amdhsa--{target}": code_object(target) for target in targets}
    return bundle_of({"host-x86_64-unknown-linux-gnu-": b"", **devices})


def compressed(plain, *, version=3, method="zstd", raw_size=None):
    payload = zlib.compress(plain) if method == "zlib" else zstd.compress(plain)
    raw_size = len(plain) if raw_size is None else raw_size
    if version == 1:
        sizes = struct.pack("<I", raw_size)
    elif version == 2:
        sizes = struct.pack("<II", 24 + len(payload), raw_size)
    else:
        sizes = struct.pack("<QQ", 32 + len(payload), raw_size)
    start = b"CCOB" + struct.pack("<HH", version, method == "zstd")
    return start + sizes + hashlib.md5(plain).digest()[:8] + payload


def library(*bundles, align=64):
    fatbin = b"".join(data + bytes(-len(data) % align) for data in bundles)
    return elf([(".text", b"\xc3"), (".hip_fatbin", fatbin)])


def split_library(name, *search_paths):
    reference = msgpack.packb({"kernel_name": name, "kpack_search_paths": search_paths})
    return elf([(".hip_fatbin", bytes(4096), NOBITS), (".rocm_kpack_ref", reference)])


def kpack(arch, *names):
    toc = {name: {arch: {"type": "hsaco", "ordinal": n}} for n, name in enumerate(names)}
    index = msgpack.packb({"format_version": 1, "gfx_arches": [arch], "toc": toc})
    return (b"KPAK" + struct.pack("<IQ", 1, 64)).ljust(64, b"\0") + index


def static_library(*members):
    archive = b"!<arch>\n"
    for data in members:
        archive += f"{'member.o/':48}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
    return archive


def write_tree(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def write_wheel(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path
