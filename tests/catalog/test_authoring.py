import json
import re
import tomllib

import pytest

from gfxsmith.catalog.draft import Lines
from tests.support.index import sha256, tarball
from tests.support.paths import CHECKOUT, RECIPES

SCHEMA = RECIPES / "recipe.schema.json"
# Each wrong line says what is to be told of it.
FAULTY = '''\
schema = 1
name = "thing"
summary = """Two lines, with [a.header]
and key = "value" inside"""
licence = "MIT"             #> licence: did you mean license?
version = 1.0               #> version: put the value in quotes
hook = "build.py"           #> hook: belongs in [build]
needs = [
    "torch",
    "tritn",                #> needs: did you mean triton?
]
conflicts.nothing = "why"   #> conflicts.nothing: no component 'nothing'

[source]
sdist = "thing"
sha256 = "abc"              #> source.sha256: pattern

[build]
system = ["gitt"]           #> build.system: did you mean git?
env.A = "{options.size}"    #> build.env.A: no option 'size'
rewrite = [
    { file = "a", old = "b", new = "c" },
    { file = "a", old = "b" },    #> build.rewrite.new: required
]

[validate]
script = "checks.py"
ops = [
    "gemm",
    "copy",
    "rms_nrom",             #> validate.ops: did you mean rms_norm?
]
params.gemm.bnch = true     #> validate.params.gemm.bnch: did you mean bench?
params.copy.needs = "fast"  #> validate.params.copy.needs: no option 'fast'
params.gem = {}             #> validate.params.gem: did you mean gemm?

[[variant]]
name = "a"

[[variant]]
name = "b"
when.family = "cdna9"       #> variant.when.family: no family 'cdna9'

[variant.build]
compiler = "nvcc"           #> variant.build.compiler: 'hip'
'''


def write(user, data, name="thing"):
    folder = user.writes_recipe(name, {"checks.py": ""})
    (folder / "recipe.toml").write_bytes(data)
    return folder


@pytest.mark.parametrize(
    "data",
    [FAULTY.encode(), FAULTY.replace("\n", "\r\n").encode("utf-16")],
    ids=["plain", "from Windows"],
)
def test_check_tells_every_fault_once_with_its_line_and_key(user, data):
    write(user, data)
    errors = user.asks("recipe", "check", "recipes", status=2).json["errors"]
    marks = enumerate((re.search(r"#> (\S+): (.*)", line) for line in FAULTY.splitlines()), 1)
    expected = {(number, mark[1]): mark[2] for number, mark in marks if mark}
    assert [(error["line"], error["key"]) for error in errors] == list(expected)
    for error in errors:
        assert error["file"] == "recipes/thing/recipe.toml"
        assert expected[error["line"], error["key"]] in error["message"] + error["hint"]


def test_check_goes_on_past_a_file_that_is_not_toml_and_finds_circles(user):
    write(user, b"schema = 1\nname = = 2\n", "broken")
    user.writes_recipe("hen", needs=["broken", "egg"])
    user.writes_recipe("egg", wants=["hen"], when={"arch": "gfx924"})
    ran = user.types("recipe", "check", "recipes", status=2)
    assert "recipes/broken/recipe.toml:2: is not valid TOML" in ran.out
    assert "needs: recipes need each other: hen -> egg -> hen" in ran.out
    assert "3 errors" in ran.err
    assert re.search("warning: .*'gfx924'; did you mean gfx9", ran.err)


@pytest.mark.parametrize(
    ("text", "key", "line"),
    [
        ("[[a]]\n[[a.b]]\n[[a]]\n[[a.b]]\n[[a.b]]\nC_d = 1", ("a", 1, "b", 1, "c-d"), 6),
        ("a = '''\n]#'''' # [\n\"b.c\" = 1", ("b.c",), 3),
        ('a = [ # ,\n  [1,\n 2], "\\",",\n\n  3]', ("a", 2), 5),
        ("x = 1\n[a]\n", ("a", "absent"), 2),
    ],
)
def test_lines(text, key, line):
    assert Lines(text).of(key) == line


def test_every_shipped_recipe_is_sound(user):
    ran = user.asks("recipe", "check", RECIPES)
    assert len(ran.json["files"]) == len(list(RECIPES.glob("*/recipe.toml")))
    assert not ran.json["warnings"]


def test_the_committed_schema_is_current(user):
    assert user.types("recipe", "schema").out == SCHEMA.read_text(), "run make generated"


@pytest.mark.long
def test_the_schema_takes_every_shipped_recipe_and_refuses_faults():
    from jsonschema import Draft202012Validator

    validator = Draft202012Validator(json.loads(SCHEMA.read_text()))
    for path in RECIPES.glob("*/recipe.toml"):
        validator.validate(tomllib.loads(path.read_text()))
    wrong = {error.json_path for error in validator.iter_errors(tomllib.loads(FAULTY))}
    assert wrong >= {"$", "$.version", "$.source.sha256", "$.variant[1].build.compiler"}


def test_the_manual_names_every_key_and_its_example_is_sound(user):
    page = (CHECKOUT / "docs/recipes.md").read_text()
    schema = json.loads(SCHEMA.read_text())
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table["properties"]}
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", page, re.DOTALL))
    assert not keys - set(re.findall(r"[\w-]+", code))
    user.types(
        "recipe", "check", write(user, re.findall("```toml(.*?)```", page, re.S)[0].encode())
    )


def publish(pypi, version):
    about = [
        *("Metadata-Version: 2.4", "Name: my_ext", f"Version: {version}", 'Summary: A "fast" op'),
        *("Requires-Dist: torch>=2", "Requires-Dist: einops", "Requires-Dist: nvidia-cublas-cu12"),
        'Requires-Dist: pytest; extra == "test"',
    ]
    files = {
        "PKG-INFO": "\n".join(about),
        "pyproject.toml": 'build-system.requires = ["setuptools>=70", "torch", "cmake"]',
        "my_ext.egg-info/top_level.txt": "my_ext\n",
        "setup.py": 'CUDAExtension(\n  name="my_ext._C", sources=[])',
        "my_ext/__init__.py": "",
    }
    top = f"my_ext-{version}"
    archive = tarball(pypi.folder / f"{top}.tar.gz", {f"{top}/{k}": v for k, v in files.items()})
    return pypi.publish("my-ext", archive)


@pytest.mark.long
@pytest.mark.parametrize(("asked", "version"), [("My_Ext", "1.10"), ("my-ext<1.10", "1.9")])
def test_a_new_recipe_is_filled_in_from_the_index_and_plans(user, pypi, asked, version):
    archives = {each: publish(pypi, each) for each in ("1.10", "1.9", "2.0rc1")}
    user.types("recipe", "new", asked, "--pypi")
    text = (user.folder / "recipes/my-ext/recipe.toml").read_text()
    recipe = tomllib.loads(text)
    assert (recipe["version"], recipe["summary"]) == (version, 'A "fast" op')
    assert recipe["source"] == {"sdist": "my-ext", "sha256": sha256(archives[version])}
    assert recipe["build"]["requires"][:3] == ["setuptools>=70", "cmake", "wheel"]
    assert recipe["run"]["requires"] == ["einops"]
    assert recipe["validate"] == {"imports": ["torch", "my_ext"], "code": ["my_ext/_C*.so"]}
    assert len(text.split("\n")) - text.count("\n\n") <= 20
    user.types("recipe", "check", "recipes")
    planned = user.asks("plan", "my-ext", "--recipes", "recipes", "--arch", "gfx942")
    assert planned.actions["my-ext"] == "build"


def test_a_new_recipe_names_its_guesses_and_replaces_nothing(user):
    made = user.asks("recipe", "new", "ext==2.1", "--git", "https://me:secret@example.com/ext")
    assert made.json["guessed"] == ["summary", "source.ref", "validate.imports", "validate.code"]
    text = (user.folder / made.json["file"]).read_text()
    assert "secret" not in text
    user.types("recipe", "check", made.json["file"])
    assert "exists" in user.types("recipe", "new", "ext", status=2).err
    assert (user.folder / made.json["file"]).read_text() == text


@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "status", "told"),
    [
        (["../up"], 2, "cannot name a recipe"),
        (["absent", "--pypi"], 3, "no project absent"),
        (["numpy", "--pypi"], 3, "no sdist of numpy"),
        (["a", "--git", "x", "--ref", "a b"], 2, "ref"),
    ],
)
def test_a_new_recipe_that_cannot_be_made_leaves_nothing(user, words, status, told):
    assert told in user.types("recipe", "new", *words, status=status).err
    assert not any(user.folder.iterdir())


def test_check_finds_what_new_wrote_and_the_stacks_beside_it(user):
    assert "ships triton" in user.types("recipe", "new", "triton").err
    assert "is valid" in user.types("recipe", "check").out
    (user.folder / "recipes/stacks.toml").write_text('[stacks.x]\nrocm = "7.2"\nindx = "a"\n')
    out = user.types("recipe", "check", status=2).out
    assert "stacks.toml:3: stacks.x.indx: unknown key" in out
