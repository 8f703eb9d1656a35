import pytest

from gfxsmith.builder.editable import make_editable
from tests.support.index import wheel
from tests.support.projects import write
from tests.support.user import python_says
from tests.support.world import venv


def install(tmp_path, source, packed):
    project = write(tmp_path / "project", source)
    built = wheel(tmp_path / "built", "app", "1.0", packed)
    editable = make_editable(built, project, source, tmp_path)
    editable.copy_libraries(tmp_path / "ledger")
    return project, venv(tmp_path / "venv", editable.path)


@pytest.mark.parametrize("root", ["app", "src/app", "lib"])
def test_modules_come_from_the_project_and_generated_ones_from_the_wheel(tmp_path, root):
    files = {"__init__.py": "A = 1", "sub/__init__.py": "", "sub/deep.py": "B = 1"}
    source = {f"{root}/{name}": text for name, text in files.items()}
    packed = {f"app/{name}": text for name, text in files.items()} | {"app/sub/made.py": "C = 3"}
    project, prefix = install(tmp_path, source | {"tests/__init__.py": ""}, packed)
    write(project, {f"{root}/sub/deep.py": "B = 2"})
    code = "from app.sub import deep, made; print(deep.B, made.C)"
    assert python_says(prefix, code) == "2 3"


def test_a_namespace_package_keeps_its_other_parts(tmp_path):
    project, prefix = install(tmp_path, {"space/mine.py": "A = 1"}, {"space/mine.py": "A = 1"})
    write(next(prefix.glob("lib/*/site-packages")), {"space/theirs.py": "B = 2"})
    code = "from space import mine, theirs; print(mine.__file__, theirs.B)"
    assert python_says(prefix, code) == f"{project}/space/mine.py 2"


@pytest.mark.parametrize(("code", "is_copied"), [("", False), ("torch.ops.load_library(p)", True)])
def test_a_library_is_copied_into_the_project_only_if_it_is_loaded_by_path(
    tmp_path, code, is_copied
):
    source = {"app/__init__.py": code}
    project, prefix = install(tmp_path, source, source | {"app/_C.so": "library"})
    assert (project / "app/_C.so").exists() == is_copied
    assert list(prefix.glob("lib/*/site-packages/app/_C.so"))


def test_only_a_library_that_gfxsmith_copied_is_overwritten(tmp_path):
    source = {"app/__init__.py": "# torch.ops.load_library"}
    project = write(tmp_path / "project", source | {"app/_C.so": "my own"})
    for text in ("first", "second"):
        built = wheel(tmp_path / text, "app", "1.0", source | {"app/_C.so": text})
        make_editable(built, project, source, tmp_path).copy_libraries(tmp_path / "ledger")
    found = {path.name: path.read_text() for path in project.glob("app/_C*")}
    assert found == {"_C.so": "second", "_C.so.before-gfxsmith": "my own"}
