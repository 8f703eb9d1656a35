import bz2
import gzip
import io
import lzma
import sys
from pathlib import Path

import pytest

from gfxsmith.base.errors import BuildError, UsageError
from gfxsmith.diagnose import search
from gfxsmith.operations.diagnose import diagnose, explain
from tests.support.user import User

KILLED = "clang++: error: unable to execute command: Killed"
LOG = f"Collecting flash-attn\n[1/9] hipcc -c é.hip\n 10%\r 50%\r{KILLED}\nninja: build stopped\n"


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "build.log"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def test_a_finding_has_its_line_and_a_command_for_the_package(user, saved):
    ran = user.asks("diagnose", saved(LOG))
    [finding] = ran.json["findings"]
    assert (finding["cause"], finding["evidence"], finding["line"]) == ("compiler-oom", KILLED, 3)
    assert finding["fix"].endswith("\ngfxsmith install flash-attention --jobs 2")
    assert ran.json["first_error"] is None
    assert f"  line 3: {KILLED}\n" in user.types("diagnose", saved(LOG)).out


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (
            "torch\nGPU 0: Radeon RX 6600\nHIP error: invalid device function",
            "torch --arch gfx1032",
        ),
        ("GPU 0: Radeon RX 6600\nHIP error: invalid device function", "GFX_VERSION=10.3.0"),
        ("OSError: libamdhip64.so.5: cannot open shared object file", "for libamdhip64.so.5"),
        (
            "cuda:0 Radeon Graphics gfx1036\ncuda:1 Radeon RX 7600\nhipErrorNoBinaryForGpu",
            "export HIP_VISIBLE_DEVICES=1",
        ),
        (
            "Selected GCC installation: /usr/lib/gcc/x86_64-linux-gnu/14\n"
            "fatal error: 'cmath' file not found",
            "apt install libstdc++-14-dev",
        ),
    ],
)
def test_the_fix_is_filled_from_the_log(user, saved, log, words):
    fix = user.asks("diagnose", saved(log)).json["findings"][0]["fix"]
    assert words in fix
    assert not {"{", "["} & set(fix)


def test_an_unknown_failure_gets_its_first_error_and_no_guess(user, saved):
    log = saved("FAILED: a.o\na.hip:4:2: error: no member 'x'\n  4 | y.x;\nninja: build stopped\n")
    document = user.asks("diagnose", log).json
    assert document["findings"] == []
    assert document["first_error"]["line"] == 2
    assert "  FAILED: a.o\n> a.hip:4:2: error: no member 'x'\n" in user.types("diagnose", log).out


def test_an_unknown_error_is_shown_before_a_later_cause(user, saved):
    out = user.types("diagnose", saved("a.c:1:1: error: no type\n" + "ok\n" * 9 + KILLED)).out
    assert out.index("no type") < out.index("compiler-oom")


@pytest.mark.parametrize("content", ["", "all is well\n", bytes(range(256))])
def test_no_failure(user, saved, content):
    verdict, caution = user.types("diagnose", saved(content)).out.splitlines()
    assert verdict == "No known failure is in this log."
    assert caution.startswith("A hang or a fallback to the CPU can leave no trace.")


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_logs_as_they_are_saved_or_piped(saved, monkeypatch, pack, encoding):
    content = pack(LOG.replace("\n", "\r\n").encode(encoding))
    expected = diagnose(saved(LOG))
    assert diagnose(saved(content)) == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    assert diagnose(Path("-")) == expected


@pytest.mark.parametrize("spoil", [lambda data: data[:-12], lambda data: data[:12] + b"\xff" * 40])
@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
def test_a_damaged_archive_is_bad_input(saved, pack, spoil):
    with pytest.raises(UsageError, match=r"build\.log"):
        diagnose(saved(spoil(pack(LOG.encode()))))


@pytest.mark.parametrize("name", ["absent.log", "."])
def test_what_is_no_file_is_bad_input(user, name):
    assert "cannot read" in user.asks("diagnose", name, status=2).json["error"]["message"]


@pytest.mark.parametrize("count", [2, 30_000])
@pytest.mark.parametrize("last", ["", "\n"])
def test_lines_that_end_in_carriage_returns_alone_are_numbered(saved, monkeypatch, count, last):
    monkeypatch.setattr(search, "CHUNK_BYTES", 3 * search.MARGIN_BYTES)
    [finding] = diagnose(saved("ok\r" * count + KILLED + last)).findings
    assert finding.line == count + 1


@pytest.mark.parametrize("filler", ["ok\n", "a.o "])
def test_a_cause_is_found_wherever_the_pieces_are_cut(saved, monkeypatch, filler):
    monkeypatch.setattr(search, "CHUNK_BYTES", 3 * search.MARGIN_BYTES)
    coloured = KILLED.replace("Killed", "\x1b[1;31mKilled\x1b[0m")
    for edge in (2 * search.MARGIN_BYTES, 3 * search.MARGIN_BYTES):
        for count in range((edge - 70) // len(filler), edge // len(filler) + 2, 2):
            [finding] = diagnose(saved(f"{filler * count}{coloured} {filler * 9000}")).findings
            assert KILLED in finding.evidence
            assert len(finding.evidence) < 420
            assert finding.line == 1 + count * filler.count("\n")


@pytest.mark.parametrize(
    "secret",
    [
        "https://me:s3cr3t@example.org/simple",
        "https://example.org/a.whl?X-Amz-Signature=s3cr3t",
        "HF_TOKEN=s3cr3t",
        "'password': 's3cr3t'",
        "Authorization: Bearer s3cr3t",
        "--token s3cr3t",
        "hf_s3cr3tABCDEFGHIJKLMNOP",
        "https://me:" + "s3cr3t" * 400 + "@example.org",
    ],
)
@pytest.mark.parametrize("error", ["error: No space left on device", "error: it broke"])
def test_credentials_stay_out(user, saved, secret, error):
    ran = user.asks("diagnose", saved(f"{secret}\nget {secret} {error} {secret}\n{secret}\n"))
    assert error in ran.out
    assert "s3cr3t" not in ran.out


def test_our_own_failure_is_explained_by_its_log_or_its_message(saved, tmp_path):
    [finding] = explain(
        BuildError("x did not build", log=saved("\nfatal error: 'cmath' file not found"))
    )
    assert (finding.cause, finding.line) == ("missing-libstdcxx-headers", 2)
    [finding] = explain(BuildError("No space left on device", log=tmp_path / "gone.log"))
    assert (finding.cause, finding.line) == ("disk-full", None)
    [finding] = explain(BuildError("RuntimeError: FlashAttention only supports AMD MI200 GPUs"))
    assert finding.commands == ()
    assert explain(UsageError("No space left on device")) == ()
