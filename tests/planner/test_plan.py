import json
from dataclasses import replace
from pathlib import Path

import pytest

from gfxsmith.catalog.catalog import ComponentSpec
from gfxsmith.catalog.load import load_catalog
from gfxsmith.environment.environment import ManagedEnvironment
from gfxsmith.environment.record import Installed
from gfxsmith.hardware.arch import Known
from gfxsmith.modelconfig.needs import ModelNeeds
from gfxsmith.planner.installed import InstalledState, StepPin
from gfxsmith.planner.plan import PinnedWheel, Request
from gfxsmith.planner.solver import resolve

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "torch_dtype": "bfloat16",
}


def step(ran, name="flash-attention"):
    return next(step for step in ran.json["steps"] if step["name"] == name)


def model(user, name="config.json", **changes):
    (user.folder / name).write_text(json.dumps(LLAMA | changes))
    return name


def system_rocm(user, name, hip):
    prefix = user.sysroot / "opt" / name
    (prefix / "include/hip").mkdir(parents=True)
    (prefix / "bin").mkdir()
    (prefix / "bin/hipcc").touch()
    parts = zip(("MAJOR", "MINOR", "PATCH"), hip.split("."), strict=True)
    header = "".join(f"#define HIP_VERSION_{part} {number}\n" for part, number in parts)
    (prefix / "include/hip/hip_version.h").write_text(header)
    return prefix


@pytest.mark.parametrize(
    ("component", "arch", "variant", "tried"),
    [
        ("flash-attention", "MI300X", "ck", "simulated"),
        ("flash_attn", "gfx90a,gfx950", "ck", "simulated"),
        ("flash-attention[triton]", "gfx942", "triton", "installed"),
        ("flash-attention", "default", "triton", "installed"),
        ("Flash-Attn", "gfx1151", "triton", "installed"),
        ("flash-attention", "gfx942;gfx1201", "triton", "installed"),
        ("flash-attention[CK]", "gfx1100", "ck", "untried"),
        ("flash-attention-ck", "gfx1201", "ck", "untried"),
    ],
)
def test_the_variant_for_an_arch(user, pypi, component, arch, variant, tried):
    ran = user.asks("plan", component, "--arch", arch)
    assert (step(ran)["variant"], step(ran)["tried"]) == (variant, tried)
    assert ("untried" in ran.err) == (tried == "untried")
    names = list(ran.actions)
    assert names[:2] == ["rocm", "torch"]
    assert names[-2:] == ["flash-attention", "split-qkv"]
    assert ("triton" in names) == (variant == "triton")
    assert not pypi.asked
    assert not user.env.exists()


def test_a_second_choice_says_why_the_first_did_not_fit(user):
    why = step(user.asks("plan", "flash-attention"))["why"]
    assert "not flash-attention[ck]: it supports gfx90a, gfx942, gfx950, not gfx1100" in why


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["flash-attention[ck]", "--arch", "gfx1103"], "not gfx1103"),
        (["flash-attention", "--arch", "gfx1030"], "gfx1030 is rdna2"),
        (["torch", "--arch", "gfx803"], "no build for gfx803"),
        (["torch", "--arch", "gfx1399"], "no build for gfx1399"),
        (["torch>=3"], "its version is 2.13.0+rocm10.1.0, not >=3"),
        (["torch", "--stack", "rocm-6.4", "--arch", "gfx950"], "no build for gfx950"),
        (["torch", "--python", "3.9"], "not 3.9"),
        (["rocm", "--arch", "gfx906"], "only inside torch's wheel"),
        (["torch", "--strict"], "refuses Default"),
    ],
)
def test_a_refusal_gives_its_reason(user, words, reason):
    error = user.asks("plan", *words, status=3).json["error"]
    assert reason in error["message"]
    assert error["hint"]


@pytest.mark.parametrize(
    ("words", "stack"),
    [
        (["torch"], "rocm-10.1"),
        (["torch>=2.14"], "rocm-10.2"),
        (["triton>=3.9"], "rocm-10.2"),
        (["torch", "--arch", "gfx1032"], "rocm-10.1"),
        (["torch", "--arch", "gfx906"], "rocm-7.2"),
        (["torch", "--python", "3.10"], "rocm-10.1"),
        (["split-qkv", "--arch", "gfx1399"], None),
    ],
)
def test_the_first_stack_that_covers_the_request(user, words, stack):
    assert user.asks("plan", *words).json["stack"] == stack


def test_every_stack_plans_torch_on_each_of_its_archs():
    catalog = load_catalog()
    for name, stack in catalog.stacks.items():
        for arch in stack.archs:
            family = catalog.archs.info(arch).family
            assert family
            wanted = ComponentSpec("torch" if family == "gcn5" else "triton")
            plan = resolve(Request((wanted,), Known(arch), (arch,), stack=name), catalog)
            assert plan.steps[1].version.endswith(f"+rocm{stack.rocm}")


def test_the_compiler_is_of_torchs_hip_release(user):
    def compiler(*words):
        ran = user.asks("plan", "causal-conv1d", *words)
        return ran.json["stack"], ran.json["compiler"]["provider"]

    old = system_rocm(user, "rocm-6.4.3", "6.4.43484")
    assert compiler() == ("rocm-10.1", "pip")
    assert compiler("--rocm", "system") == ("rocm-6.4", "system")
    assert compiler("--arch", "gfx906") == ("rocm-6.4", "system")
    system_rocm(user, "rocm/core-10.1", "7.16.26385")
    assert compiler() == ("rocm-10.1", "system")
    assert compiler("--rocm", "pip") == ("rocm-10.1", "pip")
    assert compiler("--rocm", old) == ("rocm-6.4", "system")

    mismatch = ["causal-conv1d", "--stack", "rocm-7.2", "--rocm", old]
    assert "install would stop" in user.asks("plan", *mismatch).err
    assert "HIP 7.2" in user.asks("install", *mismatch, status=3).json["error"]["message"]
    assert not user.env.exists()


def test_models_are_joined_into_options_and_cut_the_estimate(user):
    words = ["plan", "flash-attention", "--arch", "gfx942"]
    assert "with --for-model CONFIG, about" in user.types(*words).out
    whole = step(user.asks(*words))
    one = step(user.asks(*words, "--for-model", model(user)))
    assert one["estimate"]["cpu_s"] == whole["estimate"]["one_model_cpu_s"]
    assert one["estimate"]["cpu_s"] * 20 < whole["estimate"]["cpu_s"]
    wanted = {"head-dims": [128], "dtypes": ["bf16"], "backward": False}
    assert wanted.items() <= one["options"].items()

    other = model(user, "other.json", head_dim=96, torch_dtype="float16")
    both = step(user.asks(*words, "--for-model", model(user), "--for-model", other, "--training"))
    wanted = {"head-dims": [96, 128], "dtypes": ["bf16", "fp16"], "backward": True}
    assert wanted.items() <= both["options"].items()

    narrowed = user.asks(*words, "--for-model", model(user), "--set", "flash-attn.head_dims=64")
    assert "leaves out" in narrowed.err


def test_a_further_model_adds_to_what_is_installed(tmp_path):
    known, state = load_catalog(()), InstalledState(ManagedEnvironment(tmp_path, {}))

    def planned(kept, size, **needs):
        models = (ModelNeeds("a", frozenset({size}), frozenset({"bf16"}), **needs),)
        asked = (ComponentSpec("flash-attention"),)
        request = Request(asked, Known("gfx942"), ("gfx942",), models=models, pythons=("3.12",))
        made = resolve(replace(request, kept=kept), known, state).steps[-2]
        return {made.name: Installed(variant=made.variant.name, options=made.options)}

    both = planned(planned({}, 64, training=True), 128)["flash-attention"].options
    assert (both["head-dims"], both["backward"], both["alibi"]) == ((64, 128), True, False)
    assert planned(planned({}, 512), 128)["flash-attention"].variant == "triton"


@pytest.mark.parametrize(
    ("kind", "others", "told"),
    [
        ("llama", [], []),
        ("llama4", [], ["does not call flash-attention"]),
        ("qwen3_5", [], ["uses causal-conv1d", "uses flash-linear-attention"]),
        ("nemotron_h", ["causal-conv1d"], ["uses mamba-ssm"]),
    ],
)
def test_what_else_a_model_wants_is_said(user, kind, others, told):
    words = ["--arch", "gfx942", "--for-model", model(user, model_type=kind)]
    ran = user.types("plan", "flash-attention", *others, *words)
    notes = " ".join((ran.out + ran.err).split()).split("config.json: transformers")[1:]
    assert all(text in note for text, note in zip(told, notes, strict=True))


GEMMA_2 = {"model_type": "gemma2", "head_dim": 256, "attn_logit_softcapping": 50.0}


@pytest.mark.parametrize(
    ("word", "config", "told"),
    [
        ("flash-attention[prebuilt]", GEMMA_2, "softcap"),
        ("flash-attention[ck]", {"head_dim": 512}, "head size 512, and the limit is 256"),
        ("flash-attention", {"head_dim": 576}, "head size 576, and the limit is 512"),
    ],
)
def test_a_model_that_cannot_be_computed_is_refused_before_building(user, word, config, told):
    words = [word, "--arch", "gfx942", "--for-model", model(user, **config)]
    assert told in user.asks("install", *words, status=3).json["error"]["message"]
    assert not user.env.exists()


def test_a_refusal_names_what_does_run_the_model(user):
    def hint(word, arch):
        words = [word, "--arch", arch, "--for-model", model(user, **GEMMA_2)]
        return user.asks("plan", *words, status=3).json["error"]["hint"]

    assert "'flash-attention[ck]' would fit" in hint("flash-attention[prebuilt]", "gfx942")
    assert 'attn_implementation="sdpa"' in hint("flash-attention", "gfx1030")


@pytest.mark.parametrize("training", [[], ["--training"]])
@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201", "gfx942"])
@pytest.mark.parametrize(
    ("config", "not_ck"),
    [
        (GEMMA_2, None),
        ({"model_type": "mistral", "sliding_window": 4096}, None),
        ({"model_type": "modernbert", "local_attention": 128}, None),
        ({"head_dim": 512}, "has head size 512"),
    ],
)
def test_a_model_gets_a_variant_that_computes_it(user, config, not_ck, arch, training):
    words = ["flash-attention", "--arch", arch, "--for-model", model(user, **config), *training]
    chosen = step(user.asks("plan", *words))
    assert chosen["variant"] == ("ck" if arch == "gfx942" and not not_ck else "triton")
    if arch == "gfx942" and not_ck:
        assert not_ck in user.types("plan", *words).out


def test_torch_2_14_gets_the_rewrite_to_cxx20():
    def rewrites(stack):
        request = Request(
            (ComponentSpec("causal-conv1d"),), Known("gfx942"), ("gfx942",), stack=stack
        )
        return [rewrite.new for rewrite in resolve(request, load_catalog()).steps[-2].rewrites]

    assert (rewrites("rocm-10.1"), rewrites("rocm-10.2")) == ([], ["-std=c++20"])


def test_an_environment_never_leaves_its_stack_for_want_of_a_compiler():
    wanted = (ComponentSpec("causal-conv1d"),)
    request = Request(wanted, Known("gfx942"), ("gfx942",), recorded_stack="rocm-7.2")
    plan = resolve(request, load_catalog())
    assert (plan.stack.name, plan.compiler.provider) == ("rocm-7.2", "none")
    wheel = PinnedWheel("any.whl", "key", "0" * 64)
    pins = {step.name: StepPin(step.variant.name, None, None, wheel) for step in plan.steps}
    state = InstalledState(ManagedEnvironment(Path("none"), {}), steps=pins)
    assert resolve(request, load_catalog(), state).compiler is None
