"""The arch table against the embedded clang, in both directions.

The instructions tried are a grid of types and shapes that owes nothing to the table. A form is
dense if it takes exactly the registers that one m x n x k product needs, so multi-block forms
fail on their operands.
"""

import re
from dataclasses import replace
from functools import cache
from itertools import product

import pytest

from gfxsmith.base import proc
from gfxsmith.hardware.arch import load_archs
from gfxsmith.hardware.features import Atomic, ElemType, TypeUsage
from tests.support.toolchains import embedded

TABLE = load_archs()
BITS = {"f64": 64, "f32": 32, "tf32": 32, "i32": 32, "f16": 16, "bf16": 16, "i8": 8}
BITS |= {"e4m3": 8, "e5m2": 8, "e2m3": 6, "e3m2": 6, "e2m1": 4}
NARROW = {"e4m3": "fp8", "e5m2": "bf8", "e2m3": "fp6", "e3m2": "bf6", "e2m1": "fp4"}
SHAPES = [(m, n, 2**k) for m, n in ((16, 16), (32, 32), (32, 16)) for k in range(8)]
# (a, b, cd, the end of the mnemonic)
TYPES = [
    *[(t, t, cd, t) for t in ("f16", "bf16") for cd in (t, "f32")],
    *[(t, t, t, t) for t in ("f32", "f64")],
    ("bf16", "bf16", "f32", "bf16_1k"),
    ("tf32", "tf32", "f32", "xf32"),
    ("i8", "i8", "i32", "i8"),
    ("i8", "i8", "i32", "iu8"),
    ("e2m1", "e2m1", "f32", "f4"),
    *[
        (a, b, cd, f"{NARROW[a]}_{NARROW[b]}")
        for a, b, cd in product(("e4m3", "e5m2"), ("e4m3", "e5m2"), ("f32", "f16"))
    ],
    *[(a, b, "f32", "f8f6f4") for a, b in product(NARROW, NARROW)],
]
ATOMICS = {
    ("f32", TypeUsage.ATOMIC_ADD): ["global_atomic_add_f32 v[0:1], v2, off"],
    ("f64", TypeUsage.ATOMIC_ADD): ["global_atomic_add_f64 v[0:1], v[2:3], off"],
    ("f32", TypeUsage.ATOMIC_MIN_MAX): [
        f"global_atomic_{op} v[0:1], v2, off" for op in ("fmin", "min_f32", "min_num_f32")
    ],
    ("f64", TypeUsage.ATOMIC_MIN_MAX): [
        f"global_atomic_{op} v[0:1], v[2:3], off" for op in ("fmin_x2", "min_f64", "min_num_f64")
    ],
}
CONVERSIONS = {
    "e4m3": ["v_cvt_pk_fp8_f32 v0, v1, v2"],
    "e5m2": ["v_cvt_pk_bf8_f32 v0, v1, v2"],
    "e2m1": [
        "v_cvt_scalef32_pk_fp4_f32 v0, v1, v2, v3",
        "v_cvt_scalef32_pk8_fp4_f32 v0, v[8:15], v1",
    ],
}
WAVE32 = "v_cmp_eq_u32 vcc_lo, v0, v1"


def registers(bank, first, count):
    return f"{bank}{first}" if count == 1 else f"{bank}[{first}:{first + count - 1}]"


def operands(form, lanes, *, bank="v", copies=1):
    """D, A, B, C. RDNA 3 holds A and B twice over, and gives a 16-bit result a whole register."""
    a, b, cd, m, n, k = form
    cd_bits = max(BITS[cd], 32) if copies == 2 else BITS[cd]
    sizes = (m * n * cd_bits, m * k * BITS[a] * copies, k * n * BITS[b] * copies)
    counts = [size // (32 * lanes) for size in sizes]
    if not all(count in (1, 2, 3, 4, 6, 8, 12, 16, 32) for count in counts):
        return None
    result = registers(bank, 0, counts[0])
    return f"{result}, {registers('v', 64, counts[1])}, {registers('v', 128, counts[2])}, {result}"


def spellings(form, end):
    """Yield (kind, line) for each way that some generation writes this form."""
    a, b, cd, m, n, k = form
    stem = f"{cd}_{m}x{n}x{k}"
    mfma_formats = wmma_formats = ""
    if end == "f8f6f4":
        mfma_formats = f" cbsz:{list(NARROW).index(a)} blgp:{list(NARROW).index(b)}"
        wmma_formats = "".join(
            f" matrix_{side}_fmt:MATRIX_FMT_{NARROW[name].upper()}"
            for side, name in (("a", a), ("b", b))
        )
    scalable = end in ("f8f6f4", "f4")
    if text := operands(form, 64, bank="a"):
        yield "mfma", f"v_mfma_{stem}_{end} {text}{mfma_formats}"
        if scalable:
            yield "scaled", f"v_mfma_scale_{stem}_{end} {text}, v200, v201{mfma_formats}"
        else:
            yield "mfma", f"v_mfma_{stem}{end} {text}"
    if text := operands(form, 32):
        yield "wmma", f"v_wmma_{stem}_{end} {text}{wmma_formats}"
        if scalable:
            yield "scaled", f"v_wmma_scale_{stem}_{end} {text}, v200, v201{wmma_formats}"
    if not scalable and (text := operands(form, 32, copies=2)):
        yield "wmma", f"v_wmma_{stem}_{end} {text}"


@cache
def grid():
    lines = {}
    for (a, b, cd, end), shape in product(TYPES, SHAPES):
        form = (a, b, cd, *shape)
        lines |= {line: (kind, form) for kind, line in spellings(form, end)}
    return lines


def clang(arch, source, *flags):
    argv = [*embedded().clang, "--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-nogpulib", *flags]
    return proc.run([*argv, source, "-o", source.with_suffix(".out")], env={})


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    """The lines that assemble for an arch, from one run of the assembler."""
    folder = tmp_path_factory.mktemp("assembler")

    def assemble(arch, lines):
        source = folder / f"{arch}.s"
        source.write_text("\n".join(lines) + "\n")
        finished = clang(arch, source, "-c")
        errors = re.findall(r"\.s:(\d+):\d+: error: (.*)", finished.stderr)
        assert finished.ok or errors, finished.output
        return {lines[int(number) - 1]: message for number, message in errors}

    # The assembler's mnemonics are the same for all targets, so unknown ones are tried only once.
    one_of_each = {line.split()[0]: line for line in grid()}
    refused = assemble("gfx950", list(one_of_each.values()))
    unknown = {line.split()[0] for line, why in refused.items() if "invalid instruction" in why}
    lines = [line for line in grid() if line.split()[0] not in unknown]
    lines += [
        WAVE32,
        *(line for some in (*ATOMICS.values(), *CONVERSIONS.values()) for line in some),
    ]
    return cache(lambda arch: set(lines) - set(assemble(arch, lines)))


def listed(configs):
    """FNUZ and OCP fp8 share their mnemonics, so the assembler cannot tell them apart."""
    return {
        (*(str(t).removesuffix("_fnuz") for t in (c.a_type, c.b_type, c.cd_type)), c.m, c.n, c.k)
        for c in configs
    }


def disagreements(info, lines):
    found = {grid()[line] for line in lines if line in grid()}
    plain = {form for kind, form in found if kind != "scaled"}
    if info.family == "gfx125x":  # see test_gfx1250_assembles_rdna4_forms_that_it_cannot_compile
        plain = {form for form in plain if form[3:] != (16, 16, 16)}
    scaled = {form for kind, form in found if kind == "scaled"}
    units = {kind for kind, _ in found} - {"scaled"}
    return (
        (plain ^ listed(info.features.mma))
        | (scaled ^ listed(info.features.scaled_mma))
        | (units ^ (info.feature_names & {"mfma", "wmma"}))
    )


@pytest.mark.parametrize("arch", TABLE.names)
def test_the_table_lists_what_assembles_and_nothing_else(arch, accepted):
    info, lines = TABLE.info(arch), accepted(arch)
    assert disagreements(info, lines) == set()
    assert (WAVE32 in lines) == (info.wave_sizes[0] == 32)
    for (elem, usage), forms in ATOMICS.items():
        in_table = usage in info.features.type_usage(Atomic(ElemType(elem)))
        assert in_table == any(form in lines for form in forms), (elem, usage)
    types = {str(storage).removesuffix("_fnuz") for storage in info.features.storage_types}
    for elem, forms in CONVERSIONS.items():
        assert (elem in types) == any(form in lines for form in forms), elem


def test_a_missing_or_invented_form_is_caught(accepted):
    info = TABLE.info("gfx90a")
    f64 = {config for config in info.features.mma if str(config.a_type) == "f64"}
    invented = {replace(config, k=8) for config in f64}
    for mma, k in ((info.features.mma - f64, 4), (info.features.mma | invented, 8)):
        wrong = replace(info, features=replace(info.features, mma=mma))
        assert disagreements(wrong, accepted("gfx90a")) == {("f64", "f64", "f64", 16, 16, k)}


# builtin: (A, B, C, arguments)
GFX1250_BUILTINS = {
    "f32_16x16x4_f32": ("float 2", "float 2", "float 8", "0, *a, 0, *b, 0, *c, 0, 0"),
    "i32_16x16x64_iu8": ("int 8", "int 8", "int 8", "0, *a, 0, *b, *c, 0, 0"),
    "f32_16x16x128_f8f6f4": ("int 16", "int 16", "float 8", "0, *a, 0, *b, 0, *c"),
    "f32_32x16x128_f4": ("int 16", "int 8", "float 16", "*a, *b, 0, *c"),
    "scale_f32_16x16x128_f8f6f4": (
        *("int 16", "int 16", "float 8"),
        "0, *a, 0, *b, 0, *c, 0, 0, s, 0, 0, s, 0, 0",
    ),
    "scale_f32_32x16x128_f4": (
        *("int 16", "int 8", "float 16"),
        "*a, *b, 0, *c, 0, 0, s, 0, 0, s, 0, 0",
    ),
}
C_TYPES = {"f32": "float", "f16": "_Float16", "bf16": "__bf16"}
GFX1250_BUILTINS |= {
    f"{cd}_16x16x32_{ab}": (
        *(f"{C_TYPES[ab]} 16", f"{C_TYPES[ab]} 16", f"{C_TYPES[cd]} 8"),
        "0, *a, 0, *b, 0, *c, 0, 0",
    )
    for ab in ("f16", "bf16")
    for cd in (ab, "f32")
} | {
    f"{cd}_16x16x{k}_{a}_{b}": (
        *(f"int {k // 8}", f"int {k // 8}", f"{C_TYPES[cd]} 8"),
        "*a, *b, 0, *c, 0, 0",
    )
    for cd, k, a, b in product(("f32", "f16"), (64, 128), ("fp8", "bf8"), ("fp8", "bf8"))
}


def compile_builtins(arch, builtins, folder):
    functions = []
    for name, (*vectors, arguments) in builtins.items():
        for letter, vector in zip("abc", vectors, strict=True):
            scalar, size = vector.split()
            attribute = f"__attribute__((ext_vector_type({size})))"
            functions.append(f"typedef {scalar} {letter}_{name} {attribute};")
        functions.append(
            f"void f_{name}(a_{name} *a, b_{name} *b, c_{name} *c, int s)"
            f" {{ *c = __builtin_amdgcn_wmma_{name}({arguments}); }}"
        )
    source = folder / "builtins.c"
    source.write_text("\n".join(functions))
    return clang(arch, source, "-S", "-O1", "-fno-crash-diagnostics"), source.with_suffix(".out")


def test_each_gfx1250_instruction_comes_out_of_the_code_generator(accepted, tmp_path):
    finished, assembly = compile_builtins("gfx1250", GFX1250_BUILTINS, tmp_path)
    assert finished.ok, finished.output
    wanted = {line.split()[0] for line in accepted("gfx1250") if line.startswith("v_wmma")}
    generated = set(re.findall(r"v_wmma\w+", assembly.read_text()))
    assert generated == {mnemonic for mnemonic in wanted if "16x16x16_" not in mnemonic}


def test_gfx1250_assembles_rdna4_forms_that_it_cannot_compile(accepted, tmp_path):
    builtin = {"f32_16x16x16_f16_w32_gfx12": ("_Float16 8", "_Float16 8", "float 8", "*a, *b, *c")}
    assert any(line.startswith("v_wmma_f32_16x16x16_f16") for line in accepted("gfx1250"))
    assert compile_builtins("gfx1201", builtin, tmp_path)[0].ok
    assert not compile_builtins("gfx1250", builtin, tmp_path)[0].ok
