import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.packages.requirements import MAX_FILES, read_requirements

WHEEL = "https://example.invalid/gradio-4.37.2%2Bcustom.21-py3-none-any.whl"
TEXT = f"""\
# a comment
--extra-index-url https://me:hunter2@example.invalid/simple
--extra-index-url https://download.pytorch.org/whl/cu128
-c sub/limits.txt
  Numpy >= 2   # another
-r sub/more.txt
einops==0.8.0 \\
    --hash=sha256:{"0" * 64}
{WHEEL}; platform_system == "Linux"
git+https://example.invalid/tool@v1#egg=tool
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_as_pip_reads_it(tmp_path, encoding):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/more.txt").write_text("scipy\n--requirement=../requirements.txt")
    (tmp_path / "sub/limits.txt").write_text("scipy<2\n-r further.txt")
    (tmp_path / "sub/further.txt").write_text("six==1.16")
    (path := tmp_path / "requirements.txt").write_text(TEXT, encoding, newline="\r\n")
    events = []
    found = read_requirements((), [path], events.append)
    assert list(found.lines) == [
        "Numpy>=2",
        "einops==0.8.0",
        f'gradio @ {WHEEL} ; platform_system == "Linux"',
        "tool @ git+https://example.invalid/tool@v1#egg=tool",
        "scipy",
    ]
    assert found.hashes == {"einops==0.8.0": (f"sha256:{'0' * 64}",)}
    assert found.constraints == ("scipy<2", "six==1.16")
    assert [index.url for index in found.indexes] == ["https://me:hunter2@example.invalid/simple"]
    assert [event.text for event in events] == [f"{path}, line 3: --extra-index-url is ignored"]


@pytest.mark.parametrize(
    "line",
    ["-e .", "./folder", "two words", f"six>=1 --hash=sha256:{'0' * 64}", "six==1 --hash=md5:00"],
)
def test_what_is_no_requirement_is_named_with_its_line(tmp_path, line):
    (path := tmp_path / "requirements.txt").write_text(f"numpy\n{line}\n")
    with pytest.raises(UsageError, match="line 2"):
        read_requirements((), [path], print)


def test_includes_have_a_limit(tmp_path):
    for number in range(MAX_FILES + 1):
        (tmp_path / f"{number}.txt").write_text(f"-r {number + 1}.txt")
    with pytest.raises(UsageError, match="includes over"):
        read_requirements((), [tmp_path / "0.txt"], print)
