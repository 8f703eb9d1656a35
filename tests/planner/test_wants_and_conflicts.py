import pytest


@pytest.fixture
def catalog(user):
    user.environ["GFXSMITH_RECIPES"] = str(user.folder / "recipes")
    user.writes_recipe("engine", package="engine", conflicts={"rival": "they pin two compilers"})
    user.writes_recipe("rival", package="rival")
    user.writes_recipe("base", package="base")
    user.writes_recipe("cdna", package="cdna", needs="base", when={"family": "cdna3"})
    user.writes_recipe("server", needs="engine")
    user.writes_recipe("profile", wants=["cdna", "engine"])
    return user


def test_a_conflict_gives_the_reason_and_two_commands_that_work(catalog):
    error = catalog.asks("plan", "rival", "server", status=3).json["error"]
    assert "they pin two compilers" in error["message"]
    commands = error["hint"].removeprefix("install them in separate environments: ").split(" and ")
    assert commands == [
        "gfxsmith install server --env server-env",
        "gfxsmith install rival --env rival-env",
    ]
    for command in commands:
        catalog.asks("plan", *command.split()[2:])


def test_a_profile_takes_what_fits_and_says_what_it_left_out(catalog):
    whole = catalog.asks("plan", "profile", "--arch", "gfx942")
    assert set(whole.actions) == {"profile", "base", "cdna", "engine", "split-qkv"}
    less = catalog.asks("plan", "profile", "rival", "--arch", "gfx1100")
    assert set(less.actions) == {"profile", "rival", "split-qkv"}
    without_cdna, without_engine = less.json["warnings"]
    assert "is installed without cdna" in without_cdna and "gfx1100 is rdna3" in without_cdna
    assert "they pin two compilers" in without_engine


def test_an_alias_names_its_component_in_needs_wants_and_conflicts(catalog):
    catalog.writes_recipe("rival", package="rival", aliases="foe")
    catalog.writes_recipe("engine", package="engine", conflicts={"foe": "they quarrel"})
    assert "they quarrel" in catalog.types("plan", "engine", "rival", status=3).err
    catalog.writes_recipe("profile", needs="pytorch", wants="foe")
    (variant,) = catalog.asks("show", "profile").json["variants"]
    assert (variant["needs"], variant["wants"]) == (["torch"], ["rival"])


@pytest.mark.long
def test_an_installed_member_is_not_left_behind_where_it_no_longer_fits(catalog, pypi):
    for name in ("base", "cdna", "engine", "rival"):
        pypi.add(name, "1")
    catalog.types("install", "profile", "--arch", "gfx942")
    error = catalog.asks("install", "rival", status=3).json["error"]
    assert "they pin two compilers" in error["message"]
    assert error["hint"].endswith("gfxsmith remove engine")
    error = catalog.asks("plan", "profile", "--arch", "gfx1100", status=3).json["error"]
    assert "gfx1100 is rdna3" in error["message"]
    assert "gfxsmith remove cdna" in error["hint"]

    catalog.writes_recipe("newcomer", package="newcomer", conflicts={"engine": "they quarrel"})
    catalog.writes_recipe("profile", wants=["newcomer", "cdna", "engine"])
    actions = catalog.asks("plan", "profile").actions
    assert actions["engine"] == "present" and "newcomer" not in actions
    catalog.types("remove", "engine")
    assert "engine" not in catalog.asks("plan", "rival").actions
