"""The split-qkv recipe's hook, and the wheel that it makes."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from packaging.utils import parse_wheel_filename
from wheel.wheelfile import WheelFile

from gfxsmith.emulator.assembly import Label, parse
from gfxsmith.validate.static import KERNELS
from tests.support.smoke import GENERATIONS, build_kernel, run_hook
from tests.support.toolchains import embedded, system

both_compilers = pytest.mark.parametrize(
    "toolchain", [embedded, pytest.param(system, marks=pytest.mark.rig)]
)


@both_compilers
def test_the_wheel_is_sound_and_the_same_in_any_folder(toolchain, tmp_path):
    first, second = (
        Path(run_hook(tmp_path / name, ["gfx90a"], toolchain())["wheel"])
        for name in ("a", "it's $(another) one")
    )
    assert first.read_bytes() == second.read_bytes()
    assert list(map(str, parse_wheel_filename(first.name)[:2])) == [
        "gfxsmith-split-qkv",
        "1.0+test",
    ]
    with WheelFile(first) as wheel:  # checks each file against RECORD as it is read
        names = [Path(name).name for name in wheel.namelist() if wheel.read(name)]
    assert names[:4] == ["__init__.py", "gfx90a.hsaco", "gfx90a.s", "manifest.json"]


@both_compilers
def test_an_arch_that_the_compiler_does_not_know_is_named(toolchain, tmp_path):
    error = run_hook(tmp_path, ["gfx1299"], toolchain())["error"]
    assert error["message"] == f"the compiler ({toolchain().clang_version}) does not know gfx1299"
    assert "--rocm" in error["hint"]


def test_the_shipped_text_assembles_to_the_shipped_bytes(kernel, tmp_path):
    tools = embedded()
    target = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1100", "-mcode-object-version=5"]
    for argv in (
        [*tools.clang, *target, "-c", kernel / "gfx1100.s", "-o", "again.o"],
        [*tools.lld, "-shared", "again.o", "-o", "again.hsaco"],
    ):
        subprocess.run(argv, cwd=tmp_path, env={**os.environ, **tools.env}, check=True)
    assert (tmp_path / "again.hsaco").read_bytes() == (kernel / "gfx1100.hsaco").read_bytes()


def disassembled(code):
    """llvm-objdump's listing, in the form of assembly text."""
    objdump = Path(system().clang[0]).with_name("llvm-objdump")
    argv = [objdump, "--symbolize-operands", "--disassemble", code]
    listing = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    listing = re.sub(r"^[0-9a-f]+ <(\w+)>:", r"\1:", listing, flags=re.MULTILINE)
    listing = re.sub(r"\bL(\d+)\b", r".L\1", listing.replace("//", ";"))
    listing = re.sub(r"\t(s_code_end|\.\.\.).*", "", listing)  # filler between functions
    return re.sub(r"^(?=\w+:$)", ".section\n", listing, flags=re.MULTILINE)


def meaning(text, function):
    """Labels become places, and the offset that may be spelt `null` becomes 0."""
    program = parse(text, function)
    return [
        (
            half.mnemonic,
            [program.labels[o.name] if isinstance(o, Label) else o or 0 for o in half.operands],
            half.modifiers,
        )
        for line in program.lines
        for half in line.instructions
    ]


@pytest.mark.rig
@pytest.mark.parametrize("toolchain", [embedded, system])
def test_the_shipped_bytes_disassemble_to_what_is_emulated(toolchain, tmp_path):
    package = build_kernel(tmp_path, GENERATIONS, toolchain())
    for arch in GENERATIONS:
        for function in KERNELS.values():
            emulated = meaning((package / f"{arch}.s").read_text(), function)
            assert len(emulated) > 50
            assert meaning(disassembled(package / f"{arch}.hsaco"), function) == emulated


@pytest.mark.rig
def test_text_that_is_not_what_was_assembled_shows_in_the_disassembly(kernel, tmp_path):
    code = build_kernel(tmp_path, ["gfx1100"], embedded(), "swapped") / "gfx1100.hsaco"
    text, function = (kernel / "gfx1100.s").read_text(), KERNELS[2]
    assert meaning(disassembled(code), function) != meaning(text, function)
