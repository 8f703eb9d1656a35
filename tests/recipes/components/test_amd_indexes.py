"""Components that only AMD's indexes have, on loopback, with their namesakes on "PyPI"."""

import tomllib

import pytest

from tests.support.index import index
from tests.support.paths import RECIPES
from tests.support.user import python_says
from tests.support.world import fill_like_amd

pytestmark = pytest.mark.long
REPO = "https://stable.repo.amd.com/rocm"


def versions(user, *names):
    code = f"from importlib.metadata import version; print(*map(version, {names!r}))"
    return python_says(user.env, code).split()


@pytest.fixture
def unchecked(user, amd):
    """Installs a shipped recipe less its checks, which need the real package."""
    fill_like_amd(amd)

    def install(name):
        recipe = tomllib.loads((RECIPES / name / "recipe.toml").read_text())
        del recipe["validate"], recipe["name"], recipe["when"]["python"]
        user.writes_recipe(name, **recipe)
        return user.asks("install", name, "--arch", "gfx942", "--recipes", "recipes")

    return install


def test_jax_takes_its_plug_in_from_amd_and_the_rest_from_pypi(user, pypi, amd, unchecked):
    for name in ("jax", "jaxlib"):
        for version in ("0.11.1", "0.12.1"):
            pypi.add(name, version)
    for name in ("jax-rocm10-plugin", "jax-rocm10-pjrt"):
        pypi.add(name, "0.0.0")
        for version in ("0.11.1+rocm10.1.0", "0.11.1+rocm10.2.0"):
            amd.add(name, version)
    assert "torch" not in unchecked("jax").actions
    found = versions(user, "jax", "jaxlib", "jax-rocm10-plugin", "jax-rocm10-pjrt")
    assert found == ["0.11.1"] * 2 + ["0.11.1+rocm10.1.0"] * 2
    assert not any("jax-rocm10" in path for path in pypi.asked)


def test_migraphx_and_onnxruntime_share_one_library(user, pypi, unchecked, tmp_path):
    with index(tmp_path / "migraphx") as migraphx, index(tmp_path / "ort") as ort:
        mirrors = {
            f"{REPO}/migraphx/whl-next": migraphx.url,
            f"{REPO}/onnxruntime/whl-next": ort.url,
        }
        user.configure(mirrors=user.settings["mirrors"] | mirrors)
        pypi.add("migraphx", "99.0")
        for version in ("1.29.0", "1.32.0"):
            pypi.add("onnxruntime", version)
        for name in ("migraphx", "migraphx-libs"):
            migraphx.add(name, "2.18.0+rocm10.1.0")
        ort.add("onnxruntime-ep-migraphx", "1.0.0+rocm10.1.0", requires=["migraphx-libs"])
        unchecked("onnxruntime")
        unchecked("migraphx")
    found = versions(user, "onnxruntime", "migraphx", "migraphx-libs")
    assert found == ["1.29.0", "2.18.0+rocm10.1.0", "2.18.0+rocm10.1.0"]
    assert not any("migraphx" in path for path in pypi.asked)


def test_amd_smi_is_rocms_own_and_is_checked(user, pypi, amd):
    pypi.add("amdsmi", "7.0.2")
    bindings = {"_rocm_sdk_core/share/amd_smi/amdsmi/__init__.py": "WHOSE = 'ROCm'"}
    fill_like_amd(amd)
    amd.add("rocm-sdk-core", "10.1.0+bindings", bindings)
    ran = user.asks("install", "amd-smi", "--arch", "gfx942")
    assert ran.checks["amd-smi", "gfx942", "resolved"] == "passed"
    assert ran.checks["amd_smi_memory", "gfx942", "gpu"] == "skipped"
    assert python_says(user.env, "import amdsmi; print(amdsmi.WHOSE)") == "ROCm"
