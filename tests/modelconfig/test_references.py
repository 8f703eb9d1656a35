import json
import random

import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.modelconfig.read import load_config, needs_of

LLAMA = {"model_type": "llama", "hidden_size": 3072, "num_attention_heads": 32, "dtype": "bfloat16"}


def save(path, config):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(config if isinstance(config, str) else json.dumps(config))
    return path


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(reference, fetch=pytest.fail, **environ):
        environ = {"HOME": str(tmp_path), **environ}
        config = load_config(str(reference), fetch, environ)
        return needs_of(config, name=str(reference), training=False)

    return read


@pytest.mark.parametrize("reference", ["org/name", "org/name/", " org/name/config.json "])
def test_a_path_wins_over_a_hub_name(read, tmp_path, reference):
    save(tmp_path / "org/name/config.json", LLAMA)
    assert read(reference).head_dims == {96}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(read, tmp_path, encoding):
    text = json.dumps(LLAMA, indent=2).replace("\n", "\r\n")
    (tmp_path / "c.json").write_bytes(text.encode(encoding))
    assert read("c.json").head_dims == {96}


def test_a_file_edited_by_hand(read, tmp_path):
    clean = LLAMA | {"layer_types": ["sliding_attention"], "alibi": False, "head_dim": 64}
    edited = {key.upper(): value for key, value in LLAMA.items()} | {"DTYPE": "BFloat16"}
    edited |= {"layer_types": "Sliding_Attention", "alibi": "False", "head_dim ": " 64"}
    needs = read(save(tmp_path / "config.json", clean))
    assert (needs.head_dims, needs.window, needs.alibi) == ({64}, True, False)
    assert read(save(tmp_path / "config.json", edited)) == needs


def test_a_diffusers_pipeline(read, tmp_path):
    save(tmp_path / "flux/model_index.json", {"_class_name": "FluxPipeline"})
    save(tmp_path / "flux/transformer/config.json", {"attention_head_dim": 128})
    save(tmp_path / "flux/text_encoder/config.json", {"model_type": "clip_text_model"})
    save(tmp_path / "flux/vae/config.json", {"_class_name": "AutoencoderKL", "head_dim": 512})
    assert read("flux").head_dims == read("flux/model_index.json").head_dims == {64, 128}


@pytest.mark.parametrize(
    ("variable", "cache"),
    [
        ("UNUSED", ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "x/huggingface/hub"),
        ("HF_HOME", "x/hub"),
        ("HF_HUB_CACHE", "x"),
    ],
)
@pytest.mark.parametrize("revision", ["", "@main", "@abc123"])
def test_the_local_hub_cache_comes_first(read, tmp_path, variable, cache, revision):
    model = tmp_path / cache / "models--org--name"
    save(model / "refs/main", "abc123")
    save(model / "snapshots/abc123/config.json", LLAMA)
    assert read(f"org/name{revision}", **{variable: str(tmp_path / "x")}).head_dims == {96}


def test_other_hub_names_are_fetched(read, tmp_path):
    downloads = {"org/name@v2": save(tmp_path / "fetched", LLAMA)}
    needs = read("org/name@v2", fetch=downloads.get)
    assert (needs.name, needs.head_dims) == ("org/name@v2", {96})


@pytest.mark.parametrize("reference", ["", "gpt2", "./a/b", "a/config.json", "a/b@..", "x" * 5000])
def test_what_is_neither_a_path_nor_a_hub_name(read, reference):
    with pytest.raises(UsageError, match="there is no file, directory or hub name"):
        read(reference)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "not valid JSON"),
        ('{"model_type": "llama",', "not valid JSON"),
        ("[]", "holds no JSON object"),
        ({"bos_token_id": 1, "temperature": 0.6}, "is not a model config"),
        ({"base_model_name_or_path": "org/base", "r": 8}, "is an adapter"),
        ({"model_type": "mamba"}, "does not use flash-attention"),
        (LLAMA | {"num_attention_heads": 0}, "num_attention_heads must be a whole number above 0"),
        ({"text_config": LLAMA | {"head_dim": "big"}}, "text_config.head_dim must be a number"),
        (LLAMA | {"head_dim": float("nan")}, "head_dim must be a number"),
        ('{"a":' * 20 + "1" + "}" * 20, "nested 8 deep"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files(read, tmp_path, config, message):
    with pytest.raises(UsageError, match=message):
        read(save(tmp_path / "config.json", config))


def test_a_folder_without_a_config(read, tmp_path):
    with pytest.raises(UsageError, match=r"has no config\.json"):
        read(tmp_path)


def test_any_value_gives_needs_or_a_usage_error():
    rng = random.Random(5)
    keys = [
        *LLAMA, "head_dim", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim", "sliding_window",
        "layer_types", "attn_config", "per_layer_config", "text_config", "quantization_config",
        "rope_scaling", "max_position_embeddings", "attention_dropout", "attn_logit_softcapping",
    ]  # fmt: skip
    values = [
        None,
        True,
        0,
        -1,
        0.5,
        64,
        10**400,
        "",
        "x",
        [],
        [[[1]]],
        [None],
        {},
        {"a": 1},
        LLAMA,
    ]
    read = 0
    for _ in range(1500):
        config = LLAMA | {key: rng.choice(values) for key in rng.sample(keys, 3)}
        try:
            needs = needs_of(config, name="m", training=True)
        except UsageError:
            continue
        read += 1
        assert min(needs.head_dims) > 0
        assert needs.dtypes
    assert read > 100
