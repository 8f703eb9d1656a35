import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.packages.requirements import MAX_FILES, Listing, parse_line, read_pip_file

WHEEL = "https://example.invalid/gradio-4.37.2%2Bcustom.21-py3-none-any.whl"
TEXT = f"""\
# a comment
--extra-index-url https://me:hunter2@example.invalid/simple
--trusted-host example.invalid
--pre
--no-binary mine,:all:
-c sub/limits.txt
  Numpy\u00a0>= 2   # another
-r sub/more.txt
einops==0.8.0 \\
    --hash=sha256:{"0" * 64} --config-settings a=b
{WHEEL}; platform_system == "Linux"
git+https://example.invalid/tool@v1#egg=tool
torch>=2.0.*
"""


def read(path):
    read_pip_file(path, listing := Listing(), path.parent)
    return listing


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_as_pip_reads_it(tmp_path, encoding):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/more.txt").write_text("scipy\n--requirement=../requirements.txt")
    (tmp_path / "sub/limits.txt").write_text("scipy<2\n-r further.txt")
    (tmp_path / "sub/further.txt").write_text("six==1.16")
    (path := tmp_path / "requirements.txt").write_text(TEXT, encoding, newline="\r\n")
    found = read(path)
    assert [line.requirement for line in found.lines] == [
        "numpy>=2",
        "einops==0.8.0",
        f'gradio @ {WHEEL} ; platform_system == "Linux"',
        "tool @ git+https://example.invalid/tool@v1",
        "torch>=2.0",
        "scipy",
    ]
    assert [line.hashes for line in found.lines if line.hashes] == [(f"sha256:{'0' * 64}",)]
    assert [line.requirement for line in found.constraints] == ["scipy<2", "six==1.16"]
    assert [index.url for index in found.indexes] == ["https://me:hunter2@example.invalid/simple"]
    assert found.options == {"prerelease": "allow", "no-binary": ["mine"]}
    assert found.ignored == [
        f"{path}, line 3: --trusted-host is ignored",
        f"{path}, line 5: --no-binary :all: is ignored; name the packages",
        f"{path}, line 10: --config-settings is ignored",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (".", {"path": ""}),
        ("-e .[Dev,test]", {"path": "", "editable": True, "extras": ("dev", "test")}),
        ("--editable=sub", {"path": "sub", "editable": True}),
        ('-e "my ext"', {"path": "my ext", "editable": True}),
        ("-e ./sub ; os_name == 'posix'", {"path": "sub", "marker": 'os_name == "posix"'}),
        ("modules/simple-knn", {"path": "modules/simple-knn", "editable": False}),
        ("mine @ ./sub", {"path": "sub", "name": "mine"}),
        ("-e file:.", {"path": ""}),
        (
            "git+ssh://git@h.invalid/a.git@v1",
            {"name": "", "url": "git+ssh://git@h.invalid/a.git@v1"},
        ),
        (
            "-e git+https://h.invalid/a#egg=A_b[c]&subdirectory=d",
            {"name": "a-b", "extras": ("c",), "url": "git+https://h.invalid/a#subdirectory=d"},
        ),
    ],
)
def test_directories_and_urls(tmp_path, text, expected):
    (path := tmp_path / "requirements.txt").write_text(text)
    (line,) = read(path).lines
    expected = {k: tmp_path / v if k == "path" else v for k, v in expected.items()}
    assert {key: getattr(line, key) for key in expected} == expected


def test_a_wheel_on_this_machine_becomes_a_url(tmp_path):
    line = parse_line("a_b-1.0-py3-none-any.whl", bases=[tmp_path])
    assert line.requirement == f"a-b @ {tmp_path.as_uri()}/a_b-1.0-py3-none-any.whl"


def test_with_no_index_the_links_take_the_place_of_pypi(tmp_path):
    (path := tmp_path / "requirements.txt").write_text("--no-index\n-i https://h.invalid\n-f w")
    (index,) = read(path).indexes
    assert (index.path, index.default) == (tmp_path / "w", True)


@pytest.mark.parametrize(
    "line",
    [
        *("two words", "six=1.0", "--frobnicate", "-r", "six --hash 'open", "six; os_name =="),
        *(f"six>=1 --hash=sha256:{'0' * 64}", "six==1 --hash=md5:00", "-r https://h.invalid/r.txt"),
        pytest.param("a" * 2**18, id="long"),
    ],
)
def test_what_is_no_requirement_is_named_with_its_line(tmp_path, line):
    (path := tmp_path / "requirements.txt").write_text(f"numpy\n{line}\n")
    with pytest.raises(UsageError, match="line 2"):
        read(path)


def test_includes_have_a_limit(tmp_path):
    for number in range(MAX_FILES + 1):
        (tmp_path / f"{number}.txt").write_text(f"-r {number + 1}.txt")
    with pytest.raises(UsageError, match="includes over"):
        read(tmp_path / "0.txt")
