"""The Dockerfile's own commands, stage by stage, in clean Debian roots."""

import os
import shutil
from pathlib import Path

import pytest

from gfxsmith.base.http import certificates
from tests.support.images import Engine
from tests.support.toolchains import embedded_wheel
from tests.support.world import fill_like_amd, gadget

pytestmark = pytest.mark.root

# Its recipe does not say that it needs libaio to run.
SOURCE = "#include <libaio.h>\nint answer(void) { return io_destroy(0) ? 42 : 0; }\n"
LINK = """
import subprocess
subprocess.run(["cc", "-shared", "-fPIC", "a.c", "-laio", "-o", "payload/a.so"], check=True)
"""
USE = "import ctypes, os\nANSWER = ctypes.CDLL(os.path.dirname(__file__) + '/a.so').answer()\n"
FIRST_USE = "echo '#include <Python.h>' | cc -fsyntax-only -I/usr/include/python3.11 -xc -"


def built_alone(text, user, tmp_path):
    """The image, once the build stage and its caches are gone."""
    secrets = {"settings": user.home / "gfxsmith.toml"}
    secrets["certificates"] = Path(certificates(os.environ))
    engine = Engine(tmp_path / "engine", user.folder, secrets)
    image = engine.build(text)
    assert any(engine.caches.rglob("gadget-*.whl"))
    for folder in (engine.caches, engine.stages["build"].files):
        shutil.rmtree(folder)
    return image


@pytest.mark.extended
def test_the_final_stage_works_with_nothing_of_the_build(user, pypi, amd, tmp_path):
    fill_like_amd(amd)
    pypi.publish("ziglang", embedded_wheel())
    gadget(
        user,
        code=USE,
        before=LINK,
        files={"src/a.c": SOURCE},
        build={"system": ["cc", "libaio-headers"]},
    )
    manifest = 'components = ["gadget", "triton"]\narch = "gfx942"\nrecipes = "recipes"\n'
    (user.folder / "gfxsmith.toml").write_text(manifest + 'python = "3.11"\n')
    user.types("lock")
    user.types("export", "dockerfile", "--out", "Dockerfile")
    text = (user.folder / "Dockerfile").read_text()
    assert '["gfxsmith", "install", "--locked"]' in text

    image = built_alone(text, user, tmp_path)
    assert image.run("python", "-c", "import gadget; print(gadget.ANSWER)") == "42\n"
    image.run("sh", "-c", FIRST_USE)
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "HOME=/tmp"]
    assert "every bit matched" in image.run(*nobody, "gfxsmith", "verify", "--require=emulated")
    for absent in ("/usr/include/libaio.h", "/var/lib/gfxsmith", "/project/gfxsmith.toml"):
        image.run("test", "-e", absent, status=1)

    (user.folder / "gfxsmith.toml").write_text(manifest + 'packages = ["mine"]\n')
    assert "stale" in user.types("export", "dockerfile", status=3).err


# Stands in for `rocm-sdk`: its hipcc is the embedded clang, which can build the smoke kernel.
SDK = """
import io, pathlib, sys, urllib.request, zipfile
devel = pathlib.Path(__file__).parents[1] / "_rocm_sdk_devel"
if sys.argv[1] == "init":
    with zipfile.ZipFile(io.BytesIO(urllib.request.urlopen(URL).read())) as wheel:
        zig = pathlib.Path(wheel.extract("ziglang/zig", devel))
    zig.chmod(0o755)
    (devel / "include/hip").mkdir(parents=True)
    (devel / "bin").mkdir()
    version = "#define HIP_VERSION_MAJOR 7\\n#define HIP_VERSION_MINOR 16\\n"
    (devel / "include/hip/hip_version.h").write_text(version)
    tools = {"bin/hipcc": "clang -nogpulib", "ziglang/clang": "clang", "ziglang/ld.lld": "ld.lld"}
    for name, words in tools.items():
        (devel / name).write_text(f'#!/bin/sh\\nexec {zig} {words} "$@"\\n')
        (devel / name).chmod(0o755)
else:
    print(devel)
"""


@pytest.mark.extended
def test_a_toolchain_for_first_use_stays_in_the_image(user, pypi, amd, tmp_path):
    zig = pypi.publish("ziglang", embedded_wheel())
    fill_like_amd(amd, sdk=f"URL = '{pypi.url}/ziglang/{zig.name}'\n{SDK}")
    gadget(user, needs=["rocm"], run={"compiler": "hip"})
    text = user.types("export", "dockerfile", "gadget", "--arch=gfx942", "--python=3.11").out
    image = built_alone(text, user, tmp_path)
    ask = "import os; os.system('$ROCM_PATH/bin/hipcc --version && c++ --version')"
    said = image.run("python", "-c", ask)
    assert "clang version" in said and "Free Software Foundation" in said
    image.run("gfxsmith", "verify", "--require=emulated")
