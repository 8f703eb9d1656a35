"""What `plan` makes of a project's files. No index is asked."""

import shutil
import sys

import pytest

from tests.functional.daily.terminal import exit_status, terminal
from tests.support.projects import project_files, write
from tests.support.world import venv


def plan(user, text, *words, status=0, file="requirements.txt"):
    write(user.folder, {file: text})
    return user.asks("plan", "-r", file, *words, status=status)


def outcomes(ran):
    return {row["name"]: row["outcome"] for row in ran.json["requirements"]}


def versions(ran):
    return {step["name"]: step["version"] for step in ran.json["steps"]}


@pytest.mark.parametrize(
    ("line", "name", "outcome", "step"),
    [
        ("Transformers>=4", "transformers", "kept", None),
        ("flash_attn", "flash-attn", "component", "flash-attention"),
        ("onnxruntime-gpu==1.18.0", "onnxruntime-gpu", "component", "onnxruntime"),
        ("onnxruntime", "onnxruntime", "kept", None),
        ("cupy-cuda12x", "cupy-cuda12x", "component", "cupy"),
        ("jax[cuda12]", "jax", "changed", "jax"),
        ("torch==2.13.0+cu128", "torch", "changed", "torch"),
        ("faiss-gpu==1.7.2", "faiss-gpu", "changed", None),
        ("torchcodec", "torchcodec", "changed", None),
        ("https://h.invalid/ext-1.0%2Bcu121-cp310-cp310-linux_x86_64.whl", "ext", "changed", None),
        ("nvidia-cudnn-cu12==9.1", "nvidia-cudnn-cu12", "dropped", None),
        ("tensorrt-cu12-bindings", "tensorrt-cu12-bindings", "dropped", None),
        ("flash-attn ; sys_platform == 'win32'", "flash-attn", "dropped", None),
        ("nvidia-ml-py", "nvidia-ml-py", "kept", None),
        ("wandb==0.12.0", "wandb", "kept", None),
        ("inference", "inference", "kept", None),  # a profile's name, and another project's
        ("git+https://h.invalid/CLIP.git", "clip", "kept", None),
    ],
)
def test_each_kind_of_line(user, pypi, line, name, outcome, step):
    ran = plan(user, line)
    assert outcomes(ran) == {name: outcome}
    assert step in ran.actions if step else list(ran.actions) == ["split-qkv"]
    assert pypi.asked == []


def test_the_table_is_short_and_says_what_is_not_known(user):
    text = "--extra-index-url https://h.invalid/cu128\ntorch\n" + "\n".join(
        f"p{n}" for n in range(50)
    )
    write(user.folder, {"requirements.txt": text})
    ran = user.types("plan", "-r", "requirements.txt")
    table = ran.out.partition("Requirements\n")[2].splitlines()
    assert [row.split()[0] for row in table] == ["component", "kept"]
    assert "and 45 more: not known until lock or install" in table[1]
    assert "https://h.invalid/cu128 is ignored" in ran.err


@pytest.mark.parametrize("line", ["torch==2.6.0+cu124", "torchvision==0.21.0", "torch~=2.6.0"])
def test_a_pin_chooses_the_stack(user, line):
    assert versions(plan(user, line))["torch"].startswith("2.6.0+rocm")


def test_a_constraint_chooses_it_too(user):
    write(user.folder, {"limits.txt": "torch==2.6.0+cu124"})
    assert versions(plan(user, "-c limits.txt\ntorchvision"))["torch"].startswith("2.6.0+rocm")


def test_a_pin_that_cannot_be_met_is_refused_with_the_nearest_until_it_is_relaxed(user):
    text = "torch==2.3.1\ntorchvision==0.18.1\nbitsandbytes==0.43.3\nnumpy<2"
    ran = plan(user, text, status=3)
    refused = dict.fromkeys(["torch", "torchvision", "bitsandbytes"], "refused")
    assert outcomes(ran) == refused | {"numpy": "kept"}
    assert "torch==2.3.1: no ROCm build has that version; the nearest that fits is 2." in ran.err
    assert "--relax all" in ran.json["error"]["hint"]
    assert outcomes(plan(user, text, "--relax", "torch", status=3))["torchvision"] == "changed"
    ran = plan(user, text, "--relax", "all")
    assert outcomes(ran) == dict.fromkeys(refused, "changed") | {"numpy": "kept"}
    assert versions(plan(user, "torch==2.3.1", "--relax=torch"))["torch"].startswith("2.4.0+")
    assert outcomes(plan(user, "torch==2.6.0", "--relax=all")) == {"torch": "component"}


def test_an_argument_can_be_relaxed_too(user):
    assert "--relax torch" in user.asks("plan", "torch==2.3.1", status=3).json["error"]["hint"]
    ran = user.asks("plan", "torch==2.3.1", "--relax", "torch")
    assert versions(ran)["torch"].startswith("2.4.0+")


@pytest.mark.parametrize(("answer", "status"), [("y", 4), ("n", 3)])
def test_a_yes_at_the_prompt_relaxes(user, answer, status):
    write(user.folder, {"requirements.txt": "torch==2.3.1"})
    words = ["-m", "gfxsmith", "install", "-r", "requirements.txt", "--offline"]
    with terminal(user, sys.executable, *words) as child:
        child.expect(r"Relax torch \(2\.4\.0\)")
        child.sendline(answer)
        assert exit_status(child) == status  # with a yes it gets as far as the download
    user.asks("install", "-r", "requirements.txt", "--yes", status=3)


def test_a_torch_with_no_compiler_is_offered_both_ways_on(user):
    text = "torch==2.6.0\ncausal-conv1d"
    assert "install would stop here" in plan(user, text).err
    error = user.asks("install", "-r", "requirements.txt", status=3).json["error"]
    assert "HIP 6.2" in error["message"]
    assert "either install ROCm 6.2" in error["hint"]
    assert "--relax torch, which takes torch 2.8.0" in error["hint"]
    ran = plan(user, text, "--relax", "torch")
    assert (ran.json["compiler"]["provider"], versions(ran)["torch"][:5]) == ("pip", "2.8.0")


def test_another_release_is_taken_where_the_recipe_lists_it(user):
    releases = [{"version": "0.9", "sha256": "1" * 64}]
    releases += [{"version": "0.8", "sha256": "2" * 64, "when": {"arch": "gfx90a"}}]
    source = {"sdist": "gadget", "sha256": "0" * 64}
    user.writes_recipe("gadget", version="1.0", source=source, releases=releases)
    user.environ["GFXSMITH_RECIPES"] = str(user.folder / "recipes")
    assert versions(plan(user, "gadget"))["gadget"] == "1.0"
    assert versions(plan(user, "gadget<1"))["gadget"] == "0.9"
    assert versions(plan(user, "gadget==0.8", "--arch", "gfx90a"))["gadget"] == "0.8"
    assert "the nearest that fits is 0.9" in plan(user, "gadget==0.8", status=3).err


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("git+https://h.invalid/NVlabs/tiny-cuda-nn/#subdirectory=bindings/torch", "CUTLASS"),
        ("apex", "Pyramid"),
        ("xformers", "not gfx1100"),
        ("git+https://h.invalid/fork#egg=deepspeed", "recipe's own source"),
        ("submodules/empty", "has no pyproject.toml or setup.py"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason_and_can_be_left_out(user, line, told):
    (row,) = plan(user, line, "--arch", "gfx1100", status=3).json["requirements"]
    assert row["outcome"] == "refused"
    assert told in row["why"]
    ran = plan(user, line, "--arch", "gfx1100", "--exclude", row["name"])
    assert outcomes(ran) == {row["name"]: "dropped"}


def test_a_projects_python_is_taken_unless_the_user_has_chosen_one(user, tmp_path):
    text = "dependencies:\n- python={}\n- pytorch\n- cudatoolkit=11.8"
    ran = plan(user, text.format("3.13.1"), file="environment.yml")
    assert ran.json["python"] == "3.13"
    assert outcomes(ran) == {"torch": "component", "cudatoolkit": "dropped"}
    ran = plan(user, text.format("3.7"), file="environment.yml", status=3)
    assert "the nearest that fits is 3.10" in ran.err
    venv(tmp_path / "venv")
    ran = plan(user, text.format("3.7"), "--into", tmp_path / "venv", file="environment.yml")
    assert outcomes(ran)["python"] == "changed"


def test_a_directorys_requirements_are_the_users_own(user):
    extras = {"optional-dependencies": {"fast": ["flash-attn"]}}
    write(user.folder, project_files("app", requires=["torch==2.12.0", "tqdm"], **extras))
    ran = user.asks("plan", "-e", ".")
    assert outcomes(ran) == {"app": "built", "torch": "component", "tqdm": "kept"}
    assert versions(ran)["torch"].startswith("2.12.0")
    for words in (
        ["-e", ".[fast]"],
        [".", "--extra=fast"],
        ["-r", "pyproject.toml", "--extra=fast"],
    ):
        assert "flash-attention" in user.asks("plan", *words).actions
    assert "add -e ." in user.asks("plan", status=2).json["error"]["hint"]


def test_the_manifest_is_found_from_a_subdirectory_but_not_from_another_checkout(user):
    top = write(user.folder, {"gfxsmith.toml": 'requirements = "r.txt"', "r.txt": "torch"})
    user.folder = write(top / "src/deep", {"notes": ""})
    assert user.asks("plan").json["environment"] == str(top / ".gfxsmith")
    assert user.asks("init", "split-qkv").json["file"] == str(user.folder / "gfxsmith.toml")
    user.folder = write(top / "clone", {".git/HEAD": ""})
    user.asks("plan", status=2)


def test_init_offers_the_projects_file(user):
    write(user.folder, {"requirements.txt": "torchvision"})
    assert user.asks("init").json["offered"] == ["-r requirements.txt"]
    assert "torchvision" not in user.asks("plan").actions
    user.asks("init", "--force", "--yes")
    assert 'requirements = ["requirements.txt"]' in (user.folder / "gfxsmith.toml").read_text()
    assert "torchvision" in user.asks("plan").actions


@pytest.mark.field
def test_the_recorded_projects_plan_as_they_are_or_relaxed(user, field_data):
    write(user.folder, project_files("app"))
    write(user.folder / "extensions/rasterizer", project_files("rasterizer", torch=True))
    files = sorted((field_data / "projects").iterdir())
    for file in files:
        shutil.copy(file, user.folder)
        ran = user.asks("plan", "-r", file.name, "--relax", "all")
        assert "torch" in ran.actions
    assert len(files) >= 6


@pytest.mark.parametrize(
    ("text", "words", "says"),
    [
        ('six; os_name ~= "x"', [], "is not a requirement"),
        ('six; "a" in extras', [], "is not a requirement"),
        ("--no-index\nsix", [], "--find-links"),
        ("-i ${INDEX}\nsix", [], "PIP_INDEX_URL"),
        ("six", ["--exclude", "nvidia-*"], "takes a package's name"),
        ("six", ["--extra", "dev"], "--extra is for a project"),
        ("torchvision", ["--exclude", "torch"], "cannot be excluded"),
    ],
)
def test_what_cannot_be_followed_is_refused(user, text, words, says):
    assert says in plan(user, text, *words, status=2).err


def test_arguments_and_what_pip_freeze_writes_under_conda_are_translated(user):
    text = "six @ file:///tmp/build/80754af9/six_1644875935023/work"
    ran = plan(user, text, "torch==2.13.0+cu128", "jax[cuda12]")
    assert outcomes(ran) == dict.fromkeys(["six", "torch", "jax"], "changed")


def test_an_image_gets_a_projects_source_and_not_its_secrets(user):
    write(user.folder, project_files("app") | {".env": "TOKEN=1", "my env/pyvenv.cfg": ""})
    text = user.types("export", "dockerfile", "-e", ".", "--gfxsmith", "gfxsmith").out
    assert text.count("--exclude=.env ") == text.count("--exclude=my?env ") == 2
