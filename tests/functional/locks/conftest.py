import shutil

import pytest

from tests.support.git import commit
from tests.support.locks import describe
from tests.support.user import User
from tests.support.world import fill_like_amd, gadget, source_files

UPSTREAM = "https://git.example.invalid/gadget"
MANIFEST = 'components = ["torch", "gadget"]\narch = "gfx942"\npackages = ["mine"]\n'


@pytest.fixture
def repository(tmp_path):
    commit(tmp_path / "upstream", source_files() | {"needs.txt": "listed>=1  # a comment\n"})
    return tmp_path / "upstream"


@pytest.fixture
def team(user, pypi, amd, repository):
    """A project with the stack's torch, a package of its own, and a recipe from a git branch."""
    fill_like_amd(amd)
    for name in ("mine", "listed", "tool"):
        pypi.add(name, "1.0")
    user.configure(mirrors=user.settings["mirrors"] | {UPSTREAM: repository.as_uri()})
    gadget(
        user,
        before="import tool; open('payload/tool.py', 'w').write(f'V = {tool.VERSION!r}')",
        needs=["torch"],
        source={"git": UPSTREAM, "ref": "main"},
        build={"requires": ["tool"]},
        run={"requires-from": ["needs.txt"]},
        options={"fast": False},
    )
    (user.folder / "gfxsmith.toml").write_text(MANIFEST + 'recipes = "recipes"\n')
    del user.environ["GFXSMITH_RECIPES"]
    user.env = user.folder / ".gfxsmith"
    return user


@pytest.fixture
def colleague(team, tmp_path):
    """Makes another machine, with a checkout of the project as it is then, and no compiler."""

    def make(name="node", **settings):
        other = User(tmp_path / name)
        other.environ["XDG_CONFIG_HOME"] = str(tmp_path / name / "config")
        ignored = shutil.ignore_patterns(".gfxsmith")
        shutil.copytree(team.folder, other.folder, ignore=ignored, dirs_exist_ok=True)
        other.configure(**team.settings | settings)
        other.env = other.folder / ".gfxsmith"
        return other

    return make


@pytest.fixture
def plain(user, pypi):
    """A project with no stack, whose one component builds in a moment."""
    pypi.add("mine", "1.0")
    gadget(user, options={"fast": False})
    user.env = user.folder / ".gfxsmith"
    describe(user)
    return user
