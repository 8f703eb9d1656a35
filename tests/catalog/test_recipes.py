import pytest

from gfxsmith.catalog.load import load_catalog

PACKAGE = {"package": "thing"}


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        (PACKAGE | {"when": {"famly": ["cdna3"]}}, "did you mean family?"),
        (PACKAGE | {"when": {"family": "cdna9"}}, "no family 'cdna9'"),
        (PACKAGE | {"when": {"features": ["mfmaa"]}}, "did you mean mfma?"),
        (PACKAGE | {"when": {"rocm": "six"}}, "when.rocm"),
        (PACKAGE | {"variant": [{"name": "a", "bild": {}}]}, "variant.bild: unknown key"),
        (PACKAGE | {"build": {"env": {"A": "{arch}"}}}, "{arch} is not a placeholder"),
        (PACKAGE | {"build": {"env": {"A": "{options.x}"}}}, "no option 'x'"),
        (PACKAGE | {"build": {"hook": "../../x.py"}}, "not in the recipe's directory"),
        (PACKAGE | {"run": {"settings": {"A": {"why": "x"}}}}, "one of value and directory"),
        (PACKAGE | {"run": {"settings": {"A": {"directory": "here"}}}}, "A.directory"),
        (PACKAGE | {"run": {"settings": {"A": {"value": "{options.x}"}}}}, "no option 'x'"),
        (PACKAGE | {"run": {"settings": {"A": {"when": {"family": "rdna9"}}}}}, "no family"),
        (PACKAGE | {"needs": ["thing"]}, "thing -> thing"),
        (PACKAGE | {"needs": ["troch"]}, "did you mean torch?"),
        (PACKAGE | {"schema": 2}, "schema"),
        ({}, "exactly one of source, package and from-stack"),
        ({"version": "1", "source": {"url": "https://example.invalid/a.tgz"}}, "sha256"),
        ({"version": "1", "source": {"git": "x", "commit": "main"}}, "source.commit"),
    ],
)
def test_a_faulty_recipe_is_refused(user, keys, told):
    user.writes_recipe("thing", **keys)
    assert told in user.asks("plan", "thing", "--recipes", "recipes", status=2).err


def test_a_users_recipe_wins_and_the_plan_says_so(user):
    folder = user.writes_recipe("causal-conv1d", **PACKAGE)
    first = user.asks("plan", "causal-conv1d", "--recipes", "recipes").json["steps"][0]
    assert (first["action"], first["why"]) == ("install", f"asked for; recipe from {folder}")


def test_a_variant_merges_tables_and_replaces_other_values(user):
    variant = {"name": "v", "needs": [], "run": {"env": {"B": "2"}}}
    keys = {"needs": ["torch"], "run": {"env": {"A": "1"}}, "variant": [variant]}
    folder = user.writes_recipe("thing", **PACKAGE, **keys)
    (merged,) = load_catalog([folder]).recipes["thing"].variants
    assert (merged.needs, merged.run.env) == ((), {"A": "1", "B": "2"})


def test_shipped_recipes_name_only_scripts_and_needs_that_exist():
    catalog = load_catalog()
    for recipe in catalog.recipes.values():
        for variant in recipe.variants:
            assert set(variant.needs) <= set(catalog.recipes)
            assert not variant.checks.script or (recipe.folder / variant.checks.script).is_file()
