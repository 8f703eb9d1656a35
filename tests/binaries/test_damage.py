import random
import struct

import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.binaries import bundles, elf, scan
from gfxsmith.binaries.targets import CodeFit
from tests.support import binaries as make

PLAIN = make.bundle("gfx942", "gfx1100")
PACKED = make.compressed(PLAIN)
SAMPLES = {
    "bundle": PLAIN,
    "compressed": PACKED,
    "compressed v1": make.compressed(PLAIN, version=1, method="zlib"),
    "library": make.library(PLAIN, make.compressed(PLAIN, version=2)),
    "code object": make.code_object("gfx1399"),
    "split library": make.split_library("lib.so", "a_@GFXARCH@.kpack"),
    "kpack": make.kpack("gfx942", "lib.so#0"),
    "static library": make.static_library(make.library(PLAIN)),
}


def patched(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


@pytest.fixture(params=[*SAMPLES, "wheel"])
def sample(request, tmp_path):
    wheel = make.write_wheel(tmp_path / "a.whl", {"a.so": SAMPLES["library"]})
    return SAMPLES.get(request.param) or wheel.read_bytes()


def test_a_cut_anywhere_is_an_error(scanned, sample):
    for size in [*range(0, len(sample), 13), len(sample) - 2]:
        with pytest.raises(UsageError, match=r"lib\.so"):
            scanned(sample[:size])


def test_mutations_give_a_result_or_a_usage_error(scanned, sample):
    rng = random.Random(4)
    words = [b"\xff" * 8, bytes(8), b"\xff\xff\xff\x7f", b"\x01"]
    refused = 0
    for _ in range(200):
        data = sample
        for _ in range(rng.randint(1, 3)):
            new = rng.choice([*words, rng.randbytes(1), rng.randbytes(4)])
            data = patched(data, rng.randrange(len(data)), new)
        try:
            scanned(data).verdict("gfx942")
        except UsageError:
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (patched(PLAIN, 24, struct.pack("<Q", 2**60)), "past the limit of 256"),
        (patched(PLAIN, 40, struct.pack("<Q", 2**40)), "ends at byte"),
        (patched(PLAIN, 48, struct.pack("<Q", 2**40)), "a target id claims"),
        (PLAIN.replace(b"--gfx1100", b"--gfx1101", 1), "entry for gfx1101 holds code for gfx1100"),
        (PLAIN + b"rubbish", "no offload bundle at byte"),
        (patched(PACKED, 4, b"\x09"), "unknown version 9"),
        (patched(PACKED, 8, bytes(8)), "ends in the middle"),
        (patched(PACKED, 24, bytes(8)), "does not match its hash"),
        (make.compressed(PLAIN, raw_size=len(PLAIN) + 1), r"gives \d+ of"),
        (make.compressed(PLAIN, raw_size=2**50), "past the limit of 8 GiB"),
        (make.compressed(PLAIN + bytes(2**22), raw_size=len(PLAIN)), "exceeds its stated"),
        (make.compressed(PACKED), "does not expand to an offload bundle"),
        (b"text", "not a binary that can hold AMD GPU code"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lies_are_named(scanned, data, message):
    with pytest.raises(UsageError, match=message):
        scanned(data)


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_past_the_checked_amount_only_the_index_is_expanded(scanned, monkeypatch, method):
    code = {"hipv4-amdgcn-amd-amdhsa--gfx942": random.Random(1).randbytes(2**20)}
    wrong_hash = patched(make.compressed(make.bundle_of(code), method=method), 24, bytes(8))
    monkeypatch.setattr(bundles, "CHECKED_BYTES", 2**19)
    assert scanned(wrong_hash).targets == ("gfx942",)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(bundles, "MAX_EXPANDED_BYTES"), (scan, "MAX_UNPACKED_BYTES"), (elf, "MAX_RECORDS")],
)
def test_limits(tmp_path, monkeypatch, module, limit):
    wheel = make.write_wheel(tmp_path / "a.whl", {"a.so": make.library(PACKED, PACKED)})
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(UsageError, match=r"a\.whl .* the limit of"):
        scan.scan(wheel)


def test_a_damaged_file_in_a_folder_is_listed_and_counts_against_it(tmp_path):
    library = make.library(PLAIN)
    found = scan.scan(make.write_tree(tmp_path, {"good.so": library, "cut.so": library[:-9]}))
    assert [file.path for file in found.files] == ["good.so"]
    verdict = found.verdict("gfx942")
    assert (verdict.fit, verdict.lacking) == (CodeFit.NO, ("cut.so",))
    assert "cut.so is truncated or damaged" in verdict.evidence


def test_a_missing_path(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        scan.scan(tmp_path / "absent.so")
