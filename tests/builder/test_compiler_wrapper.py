"""The object cache and the precompiled headers, with the host's compiler and a tiny torch."""

import pytest

from gfxsmith.builder.from_cuda import journal
from gfxsmith.cache.prune import Lifetime, PruneRule, local_entries, prune_local

pytestmark = pytest.mark.needs("c++")
WITH_HEADERS = "compiled with precompiled headers"
TORCH = {
    "torch/include/ATen/ATen.h": "#if __cplusplus < 201703L\n#error C++17 or later\n#endif\n",
    "torch/include/torch/extension.h": """#pragma once
#include <ATen/ATen.h>
extern "C" int printf(const char*, ...);
#define FROM_TORCH 1
#ifndef SCALE
#define SCALE 1
#endif
inline int scale() { return SCALE; }
""",
    "torch/include/torch/script.h": "#pragma once\n",
}
INCLUDE = "#include <torch/extension.h>\n"


def program(value, before=INCLUDE):
    return f'{before}int main() {{ printf("%d", {value}); }}\n'


def precompiled(build):
    return [entry.source for entry in journal(build.job) if entry.how == "precompiled"]


def test_after_an_edit_only_that_file_compiles(prepared):
    files = {"a.cpp": program(1), "b.cpp": program("B", '#include "b.h"\n')}
    files |= {"c.cpp": program(3), "b.h": f"{INCLUDE}#define B 2\n"}
    first = prepared(files, TORCH)
    assert [first.compile(f"{name}.cpp", "-g") for name in "abc"] == [WITH_HEADERS] * 3
    assert precompiled(first) == ["torch/extension.h"]

    second = prepared(files | {"b.h": f"{INCLUDE}#define B 7\n"}, TORCH)
    hows = [second.compile(f"{name}.cpp", "-g") for name in "abc"]
    assert (hows, precompiled(second)) == (["cached", "compiled", "cached"], [])
    assert [second.result_of(f"{name}.cpp") for name in "abc"] == ["1", "7", "3"]
    assert str(first.root).encode() not in (second.source / "a.cpp.o").read_bytes()


def test_a_macro_counts_only_where_it_is_used(prepared):
    build = prepared({"a.cpp": program("N")}, TORCH)
    assert build.compile("a.cpp", "-DN=1", "-DUNUSED=1") == "compiled"
    assert build.compile("a.cpp", "-DN=1", "-DUNUSED=2", "-Ielsewhere") == "cached"
    assert build.compile("a.cpp", "-DN=2") == "compiled"
    assert build.result_of("a.cpp") == "2"
    assert build.compile("a.cpp", "-DN=2", "-O2") == "compiled"


def test_a_macro_that_only_a_pragma_uses_counts(prepared):
    text = "#define TIMES N\nvoid f(int* x) {\n#pragma unroll TIMES\nfor (;*x;) --*x; }\n"
    build = prepared({"a.cpp": text})
    assert [build.compile("a.cpp", f"-DN={n}") for n in (2, 4)] == ["compiled"] * 2


def test_a_changed_library_or_a_new_header_of_the_same_name_is_noticed(prepared):
    files = {"a.cpp": program("scale()")}
    prepared(files, TORCH).compile("a.cpp", "-iquote.")
    changed = prepared(files, TORCH | {"torch/include/ATen/ATen.h": "#define SCALE 5\n"})
    assert (changed.compile("a.cpp"), changed.result_of("a.cpp")) == ("compiled", "5")

    library = TORCH | {"torch/include/ATen/ATen.h": '#include "config.h"\n'}
    library |= {"torch/include/config.h": ""}
    prepared(files, library).compile("a.cpp", "-iquote.")
    shadowed = prepared(files | {"config.h": "#define SCALE 6\n"}, library)
    assert (shadowed.compile("a.cpp", "-iquote."), shadowed.result_of("a.cpp")) == ("compiled", "6")


def test_a_header_that_appears_outside_the_source_is_noticed(prepared, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    before = INCLUDE + "#if __has_include(<opt.h>)\n#define N 2\n#else\n#define N 1\n#endif\n"
    for value in "12":
        build = prepared({"a.cpp": program("N", before)}, TORCH)
        build.compile("a.cpp", f"-I{outside}")
        assert build.result_of("a.cpp") == value
        (outside / "opt.h").touch()


@pytest.mark.parametrize(
    ("before", "flags", "value"),
    [
        (f"#define SCALE 2\n{INCLUDE}", [], "2"),
        (f'#include "own.h"\n{INCLUDE}', [], "3"),
        (f"#include <other.h>\n{INCLUDE}", [], "4"),
        (INCLUDE, ["-DSCALE=5"], "5"),
        (f"#ifndef FROM_TORCH\n#define ADDED 5\n#endif\n{INCLUDE}", [], "6"),
        (f'#include "asks.h"\n{INCLUDE}', [], "7"),
        (f"int early;\n{INCLUDE}", [], "1"),
        ('#include <torch/script.h>\n#include "no-torch.h"\n', [], "8"),
    ],
)
def test_headers_are_not_precompiled_for_a_file_whose_meaning_might_change(
    prepared, before, flags, value
):
    before += "#ifndef ADDED\n#define ADDED 0\n#endif\n"
    files = {"a.cpp": program(1), "b.cpp": program(2), "c.cpp": program("scale() + ADDED", before)}
    files["own.h"] = "#define SCALE 3\n"
    files["asks.h"] = "#if !FROM_TORCH\n#define ADDED 6\n#endif\n"
    files["no-torch.h"] = 'extern "C" int printf(const char*, ...);\nint scale() { return 8; }\n'
    build = prepared(files, TORCH | {"other/other.h": "#define SCALE 4\n"})
    other = f"-I{build.root}/venv/target-0/other"
    assert [build.compile(name, other) for name in ("a.cpp", "b.cpp")] == [WITH_HEADERS] * 2
    assert (build.compile("c.cpp", other, *flags), build.result_of("c.cpp")) == ("compiled", value)


def test_what_torchs_headers_never_see_is_no_obstacle(prepared):
    before = "#define MINE 1\n#ifdef WITH_X\n#include <torch/script.h>\n#endif\n" + INCLUDE
    before += "#if FROM_TORCH\n#define LATER 2\n#endif\n"
    build = prepared({"a.cpp": program("N"), "b.cpp": program("N + MINE + LATER", before)}, TORCH)
    assert build.compile("a.cpp", "-DN=1") == WITH_HEADERS
    assert build.compile("b.cpp", "-DN=20", "-DWITH_X") == WITH_HEADERS
    assert (build.result_of("a.cpp"), build.result_of("b.cpp")) == ("1", "23")
    assert len(precompiled(build)) == 1


def test_a_file_that_cannot_use_the_headers_does_not_keep_them_from_others(prepared):
    files = {"a.cpp": program(1, f"#define SCALE 2\n{INCLUDE}"), "b.cpp": program(2)}
    build = prepared(files | {"c.cpp": program(3)}, TORCH)
    hows = [build.compile(f"{name}.cpp") for name in "abc"]
    assert hows == ["compiled", WITH_HEADERS, WITH_HEADERS]


def test_other_flags_make_headers_worth_precompiling_again(prepared):
    files = {"a.cpp": program(1), "b.cpp": program(2)}
    for flag in ("-O1", "-O2"):
        build = prepared(files, TORCH)
        assert [build.compile(name, flag) for name in files] == [WITH_HEADERS] * 2


def test_a_file_is_compiled_plainly_if_the_precompiled_headers_fail(prepared):
    build = prepared({"a.cpp": program(1), "b.cpp": program(2)}, TORCH)
    build.compile("a.cpp")
    for path in build.root.glob("work/headers/*/*/torch.h*"):
        path.unlink()
    assert (build.compile("b.cpp"), build.result_of("b.cpp")) == ("compiled", "2")


def test_the_cache_survives_damage_and_is_pruned(prepared, tmp_path):
    files = {"a.cpp": program(1)}
    prepared(files, TORCH).compile("a.cpp")
    for path in (tmp_path / "cache/objects/files").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    build = prepared(files, TORCH)
    assert (build.compile("a.cpp"), build.result_of("a.cpp")) == ("compiled", "1")
    entries = local_entries(tmp_path / "cache", Lifetime.ENTRY)
    assert [entry.kind for entry in entries] == ["objects"] * 2
    prune_local(tmp_path / "cache", PruneRule(everything=True))
    assert not list((tmp_path / "cache/objects/files").iterdir())


def test_a_cache_that_cannot_be_written_does_not_fail_the_build(prepared, tmp_path):
    (tmp_path / "cache").write_text("")
    build = prepared({"a.cpp": program(1)}, TORCH)
    assert (build.compile("a.cpp"), build.result_of("a.cpp")) == ("compiled", "1")


def test_an_old_standard_is_raised_and_a_depfile_is_written(prepared):
    build = prepared({"a.cpp": program(1)}, TORCH)
    for how in ("compiled", "cached"):
        assert build.compile("a.cpp", "-std=c++14", "-MMD", "-MF", f"{how}.d") == how
        assert "torch/extension.h" in (build.source / f"{how}.d").read_text()


def test_a_failure_is_reported_and_not_cached(prepared):
    build = prepared({"a.cpp": program("missing")}, TORCH)
    assert [build.compile("a.cpp", status=1) for _ in range(2)] == ["failed"] * 2
    assert "missing" in journal(build.job)[-1].errors
