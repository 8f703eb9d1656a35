import pytest

from gfxsmith.catalog import load
from gfxsmith.catalog.load import BUNDLED, load_catalog, recipe_directories


@pytest.fixture
def read(monkeypatch):
    """The names of the shipped recipes that have been read."""
    names, real = [], load.read_recipe

    def noting(folder, *arguments, **keywords):
        names.append(folder.name)
        return real(folder, *arguments, **keywords)

    monkeypatch.setattr(load, "read_recipe", noting)
    return names


def test_a_plan_reads_each_of_its_recipes_once_and_no_other(user, read):
    steps = user.asks("plan", "causal-conv1d", "--arch", "gfx942").actions
    assert sorted(read) == sorted(steps)


def test_an_alias_is_found_without_reading_every_recipe(read):
    assert load_catalog().recipe("ROCm_SDK").name == "rocm"
    assert "split-qkv" not in read


def test_a_shipped_recipe_has_the_name_of_its_folder():
    recipes = load_catalog().recipes
    assert [r.name for r in recipes.values()] == sorted(f.name for f in recipe_directories(BUNDLED))


def test_a_name_wins_over_an_alias_and_a_users_alias_over_a_shipped_one(user):
    folder = user.writes_recipe("thing", package="thing", aliases=["torch", "pytorch"])
    catalog = load_catalog([folder])
    assert [catalog.recipe(name).name for name in ("torch", "pytorch")] == ["torch", "thing"]
