import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.catalog.load import BUNDLED
from gfxsmith.catalog.packages import load_rules
from gfxsmith.packages.requirements import Listing
from gfxsmith.project.conda import read_conda_file


def read(tmp_path, text):
    (path := tmp_path / "environment.yml").write_text(text, "utf-8-sig", newline="\r\n")
    read_conda_file(path, listing := Listing(), load_rules((BUNDLED,)).conda)
    return listing.lines


@pytest.mark.parametrize(
    ("spec", "requirement"),
    [
        ("python=3.10.4", "python==3.10.*"),
        ("pytorch::pytorch=2.5.1=py3.10_cuda12.1_0", "torch==2.5.1"),
        ("NumPy=1.26", "numpy==1.26.*"),
        ("numpy 1.26.* py310_0", "numpy==1.26.*"),
        ("scipy >= 1.2, <2", "scipy<2,>=1.2"),
        ("scipy==1.2", "scipy==1.2"),
        ("scipy=1.1|1.2", "scipy==1.2.*"),
        ("librosa=*", "librosa"),
        ("numpy[version='>=1.2',build=py*]", "numpy>=1.2"),
        ("tool=1.1.1w", "tool"),
    ],
)
def test_a_conda_package_becomes_a_requirement(tmp_path, spec, requirement):
    (line,) = read(tmp_path, f"dependencies:\n  - {spec}\n")
    assert (line.text, line.requirement, line.left_out) == (spec, requirement, "")


def test_the_pip_section_is_read_as_pip_would_and_overrules_conda(tmp_path):
    (tmp_path / "more.txt").write_text("six")
    text = "dependencies:\n- jpeg=9e\n- tqdm=4.1\n- Pip:\n  - -e .\n  - -r file:more.txt\n"
    text += "  - tqdm==4.2\n"
    jpeg, tqdm, project, *others = read(tmp_path, text)
    assert jpeg.left_out and tqdm.left_out
    assert (project.path, project.editable) == (tmp_path, True)
    assert [line.requirement for line in others] == ["tqdm==4.2", "six"]


@pytest.mark.parametrize(
    "text",
    [
        *("", "- a", "dependencies: six", "dependencies: [", "dependencies: [[a]]"),
        *("dependencies: ['=1']", "dependencies:\n- pip: [{a: b}]"),
        *("dependencies:\n- sel(linux): a", "dependencies:\n- https://h.invalid/a-1-0.conda"),
        pytest.param("dependencies: " + "[" * 5000, id="deep"),
    ],
)
def test_a_mistake_names_the_file(tmp_path, text):
    with pytest.raises(UsageError, match=r"environment\.yml"):
        read(tmp_path, text)
