import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.packages.pyproject import Pyproject
from gfxsmith.packages.requirements import Listing

UV = """
[project]
name = "My.App"
requires-python = ">=3.10"
dependencies = ["torch>=2", "tool", "inner", "private", "windows-only ; os_name == 'nt'"]
optional-dependencies = { a = ["first"], All = ["my-app[a]", "second"] }
[dependency-groups]
test = ["pytest"]
dev = [{ include-group = "test" }, "ruff"]
[tool.uv]
constraint-dependencies = ["six<2"]
override-dependencies = ["numpy==1.26"]
workspace.members = ["packages/*"]
index = [{ name = "ours", url = "https://h.invalid/simple", explicit = true }]
[tool.uv.sources]
tool = [{ git = "https://h.invalid/tool", tag = "v1", subdirectory = "py" }]
inner = { workspace = true }
private = { index = "ours" }
"""
POETRY = """
[tool.poetry]
name = "app"
extras = { fast = ["speedy"] }
source = [{ name = "Ours", url = "https://h.invalid/simple", priority = "explicit" }]
[tool.poetry.dependencies]
python = "^3.10"
torch = "^2.5.1"
any = "^1 || ^2"
speedy = { version = "~1.2", optional = true, extras = ["x"] }
split = [{ version = "1.0", python = "<3.11" }, { version = "2.0", python = ">=3.11" }]
tool = { git = "https://h.invalid/tool.git", branch = "a/b" }
local = { path = "ext", develop = true }
private = { version = "1", source = "ours" }
[tool.poetry.group.docs.dependencies]
sphinx = ">=7"
"""


def read(tmp_path, text, extras=(), groups=()):
    (path := tmp_path / "pyproject.toml").write_text(text, "utf-8-sig", newline="\r\n")
    project, listing = Pyproject(path), Listing()
    project.add_dependencies(listing, extras)
    project.add_groups(listing, groups)
    return listing, [line.path or line.requirement for line in listing.lines]


def test_standard_tables_with_uvs_sources(tmp_path):
    (inner := tmp_path / "packages/one").mkdir(parents=True)
    (inner / "pyproject.toml").write_text('project.name = "inner"')
    listing, lines = read(tmp_path, UV, ["all"], ["dev"])
    assert lines == [
        *("torch>=2", "tool @ git+https://h.invalid/tool@v1#subdirectory=py", inner, "private"),
        *('windows-only; os_name == "nt"', "second", "first", "python>=3.10", "pytest", "ruff"),
    ]
    assert listing.tied == {"private": "https://h.invalid/simple"}
    assert [line.name for line in (*listing.constraints, *listing.overrides)] == ["six", "numpy"]


def test_poetrys_table(tmp_path):
    listing, lines = read(tmp_path, POETRY, ["fast"], ["docs"])
    assert lines == [
        *("torch<3.0.0,>=2.5.1", "any<3,>=2", 'split==1.0; python_version < "3.11"'),
        *('split==2.0; python_version >= "3.11"', "tool @ git+https://h.invalid/tool.git@a/b"),
        *(tmp_path / "ext", "private==1", "speedy[x]<1.3,>=1.2", "python<4.0,>=3.10", "sphinx>=7"),
    ]
    assert (listing.tied, listing.indexes) == ({"private": "https://h.invalid/simple"}, [])


def test_dependencies_that_setuptools_reads_from_a_file(tmp_path):
    (tmp_path / "needs.txt").write_text("six  # why\n")
    text = '[project]\nname = "a"\ndynamic = ["dependencies"]\n'
    text += '[tool.setuptools.dynamic]\ndependencies.file = "needs.txt"'
    assert read(tmp_path, text)[1] == ["six"]


@pytest.mark.parametrize(
    ("text", "choice", "told"),
    [
        ('project = { name = "a", dependencies = "six" }', {}, "expected a list"),
        ('project = { name = "a", dependencies = [3] }', {}, "cannot be read"),
        (UV.replace('name = "ours"', 'name = "x"').replace('"inner", ', ""), {}, "no index is"),
        ("project = 3", {}, "cannot be read"),
        ('tool.poetry.dependencies.six = "not a version"', {}, "cannot be read"),
        (POETRY, {"extras": ["fats"]}, "has no extra fats"),
        (POETRY, {"groups": ["dev"]}, "has no group dev"),
        ('dependency-groups.a = [{ include-group = "a" }]', {"groups": ["a"]}, "cannot be read"),
    ],
)
def test_a_mistake_names_the_file(tmp_path, text, choice, told):
    with pytest.raises(UsageError, match=told) as raised:
        read(tmp_path, text, **choice)
    assert "pyproject.toml" in raised.value.message
