"""Each config holds the keys that matter of the model that it is named after."""

import pytest

from gfxsmith.modelconfig.read import EVERY_HEAD_DIM, needs_of


def dense(model_type, width, heads, **more):
    return {"model_type": model_type, "hidden_size": width, "num_attention_heads": heads, **more}


def case(name, config, head_dims, traits=""):
    return pytest.param(config, set(head_dims), set(traits.split()), id=name)


SIGLIP = dense("siglip_vision_model", 1152, 16)
MLA = {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
QWEN = {"sliding_window": 4096, "max_position_embeddings": 32768}
LAYERS = ["sliding_attention", "full_attention"]

# fmt: off
CASES = [
    case("llama-3-8b", dense("llama", 4096, 32, num_key_value_heads=8), [128]),
    case("llama-3.2-1b", dense("llama", 2048, 32, head_dim=64), [64]),
    case("open-llama-3b", dense("llama", 3200, 32), [100]),
    case("mistral-v0.1", dense("mistral", 4096, 32, sliding_window=4096), [128], "window"),
    case("mistral-v0.3", dense("mistral", 4096, 32, sliding_window=None, head_dim=None), [128]),
    case("mistral-nemo", dense("mistral", 5120, 32, head_dim=128, sliding_window=None), [128]),
    case("mistral-params", {"dim": 5120, "n_heads": 32, "head_dim": 128}, [128]),
    case("mixtral", dense("mixtral", 4096, 32), [128]),
    case("qwen2", dense("qwen2", 896, 14, use_sliding_window=False, **QWEN), [64]),
    case("qwen2-switch-omitted", dense("qwen2", 896, 14, **QWEN), [64]),
    case("qwen2-sliding", dense("qwen2", 896, 14, use_sliding_window=True, **QWEN), [64], "window"),
    case("qwen3", dense("qwen3", 1024, 16, head_dim=128, sliding_window=None), [128]),
    case("qwen3-no-sliding-layer",
         dense("qwen3", 1024, 16, use_sliding_window=True, layer_types=LAYERS[1:], **QWEN), [128]),
    case("qwen3-next", dense("qwen3_next", 2048, 16, head_dim=256, linear_key_head_dim=128), [256]),
    case("gemma-7b", dense("gemma", 3072, 16), [256]),
    case("gemma-2-27b", dense("gemma2", 4608, 32, head_dim=128), [128], "window softcap"),
    case("gemma-2-uncapped",
         dense("gemma2", 2304, 8, attn_logit_softcapping=None, final_logit_softcapping=30.0),
         [256], "window"),
    case("gemma-3-4b",
         {"model_type": "gemma3", "vision_config": SIGLIP,
          "text_config": {"model_type": "gemma3_text", "hidden_size": 2560}}, [256, 72], "window"),
    case("gemma-4", dense("gemma4_text", 2304, 8, head_dim=256, global_head_dim=512), [256, 512]),
    case("per-layer", dense("x", 512, 8, per_layer_config={"5": {"head_dim": 128}}), [64, 128]),
    case("phi-2", dense("phi", 2560, 32, partial_rotary_factor=0.4), [80]),
    case("phi-old-keys", {"model_type": "phi", "n_embd": 2560, "n_head": 32}, [80]),
    case("phi-3", dense("phi3", 3072, 32, sliding_window=2047, max_position_embeddings=4096),
         [96], "window"),
    case("phi-3.5", dense("phi3", 3072, 32, sliding_window=262144, max_position_embeddings=131072),
         [96]),
    case("window-inside-stretched-rope",
         dense("x", 512, 8, sliding_window=4096, max_position_embeddings=4096,
               rope_scaling={"type": "yarn", "factor": 4}), [64], "window"),
    case("falcon-7b", dense("falcon", 4544, 71, alibi=False), [64]),
    case("falcon-rw", dense("falcon", 2048, 32, alibi=True), [64], "alibi"),
    case("bloom", {"model_type": "bloom", "n_embed": 14336, "num_attention_heads": 112},
         [128], "alibi"),
    case("mpt-30b",
         {"model_type": "mpt", "d_model": 7168, "n_heads": 64,
          "attn_config": {"alibi": True, "sliding_window_size": -1}}, [112], "alibi"),
    case("mpt-rope",
         {"model_type": "mpt", "d_model": 2048, "n_heads": 16, "attn_config": {"alibi": False}},
         [128]),
    case("jina-bert", dense("bert", 768, 12, position_embedding_type="alibi"), [64], "alibi"),
    case("gpt2-xl", {"model_type": "gpt2", "n_embd": 1600, "n_head": 25}, [64]),
    case("gpt-j", {"model_type": "gptj", "n_embd": 4096, "n_head": 16, "rotary_dim": 64}, [256]),
    case("gpt-neox", dense("gpt_neox", 6144, 64), [96]),
    case("gpt-neo",
         {"model_type": "gpt_neo", "hidden_size": 2560, "num_heads": 20,
          "attention_layers": ["global", "local"]}, [128], "window"),
    case("deepseek-v3", dense("deepseek_v3", 7168, 128, head_dim=64, **MLA), [192]),
    case("minicpm3", dense("minicpm3", 2560, 40, qk_nope_head_dim=64, qk_rope_head_dim=32), [96]),
    case("deepseek-without-mla",
         dense("deepseek_v2", 1280, 10, qk_nope_head_dim=0, qk_rope_head_dim=0, v_head_dim=0),
         [128]),
    case("gpt-oss", dense("gpt_oss", 2880, 64, head_dim=64, layer_types=LAYERS), [64], "window"),
    case("chatglm", dense("chatglm", 4096, 16, kv_channels=128), [128]),
    case("whisper",
         {"model_type": "whisper", "d_model": 1280, "encoder_attention_heads": 20,
          "decoder_attention_heads": 20}, [64]),
    case("bart-uneven",
         {"model_type": "bart", "d_model": 1024, "encoder_attention_heads": 16,
          "decoder_attention_heads": 8}, [64, 128]),
    case("t5-11b", {"model_type": "t5", "d_model": 1024, "num_heads": 128, "d_kv": 128}, [128]),
    case("minilm", dense("bert", 384, 12), [32]),
    case("modernbert", dense("modernbert", 768, 12, local_attention=128), [64], "window"),
    case("llava-1.5",
         {"model_type": "llava", "vocab_size": 32064, "text_config": {"model_type": "llama"},
          "vision_config": dense("clip_vision_model", 1024, 16)}, [128, 64]),
    case("llava-original", dense("llava_llama", 4096, 32, mm_vision_tower="openai/clip"),
         [128, 64, 72]),
    case("qwen-vl", dense("qwen", 4096, 32, visual={"width": 1664, "heads": 16}), [128, 104]),
    case("qwen2-vl",
         dense("qwen2_vl", 1536, 12, vision_config={"model_type": "qwen2_vl", "hidden_size": 1536}),
         [128, 80]),
    case("qwen2.5-vl",
         dense("qwen2_5_vl", 2048, 16, use_sliding_window=False, **QWEN,
               vision_config={"hidden_size": 1280, "num_heads": 16, "window_size": 112}),
         [128, 80]),
    case("qwen2-audio",
         {"model_type": "qwen2_audio", "audio_config": {}, "text_config": {"model_type": "qwen2"}},
         [128, 64]),
    case("omni",
         {"model_type": "x", "thinker_config": {"text_config": dense("y", 3584, 28),
                                                "vision_config": SIGLIP}}, [128, 72]),
    case("vjepa2", dense("vjepa2", 1024, 16, pred_hidden_size=384, pred_num_attention_heads=12),
         [64, 32]),
    case("swin", {"model_type": "swin", "embed_dim": 96, "num_heads": [3, 6, 12, 24]}, [32]),
    case("flux",
         {"_class_name": "FluxTransformer2DModel", "attention_head_dim": 128,
          "num_attention_heads": 24}, [128]),
    case("sd-1.5", {"_class_name": "UNet2DConditionModel", "attention_head_dim": 8}, [40, 80, 160]),
    case("sdxl",
         {"_class_name": "UNet2DConditionModel", "attention_head_dim": [5, 10, 20],
          "num_attention_heads": None, "block_out_channels": [320, 640, 1280]}, [64]),
]
# fmt: on


@pytest.mark.parametrize(("config", "head_dims", "traits"), CASES)
def test_family(config, head_dims, traits):
    needs = needs_of(config, name="m", training=False)
    assert needs.head_dims == head_dims
    assert {t for t in ("window", "softcap", "alibi", "dropout") if getattr(needs, t)} == traits


def test_a_complete_config_leaves_no_doubt():
    config = dense("llama", 4096, 32, torch_dtype="bfloat16")
    assert needs_of(config, name="m", training=True).doubts == ()


@pytest.mark.parametrize(
    ("config", "part"),
    [
        ({"model_type": "new"}, "the config"),
        ({"model_type": "new", "vocab_size": 9, "vision_config": SIGLIP}, "the config"),
        (dense("new", 512, 8, vision_config={"depth": 3}), "vision_config"),
        ({"model_type": "new", "text_config": {"num_attention_heads": 8}}, "text_config"),
    ],
)
def test_an_unknown_head_size_builds_them_all(config, part):
    needs = needs_of(config, name="m", training=False)
    assert needs.head_dims == EVERY_HEAD_DIM
    assert f"{part} does not give its head size, so every size is built" in needs.doubts


@pytest.mark.parametrize(
    ("keys", "dtypes"),
    [
        ({"torch_dtype": "bfloat16"}, "bf16"),
        ({"dtype": "float16"}, "fp16"),
        ({"dtype": None, "torch_dtype": " Torch.BFloat16"}, "bf16"),
        ({"torch_dtype": "float32"}, "bf16 fp16"),
        ({}, "bf16 fp16"),
        ({"text_config": dense("llama", 64, 1, dtype="bfloat16")}, "bf16"),
        ({"dtype": "bfloat16", "vision_config": SIGLIP | {"dtype": "float32"}}, "bf16"),
        ({"dtype": "bfloat16", "vision_config": SIGLIP | {"dtype": "float16"}}, "bf16 fp16"),
        ({"dtype": "bfloat16", "quantization_config": {"quant_method": "fp8"}}, "bf16"),
        ({"dtype": "bfloat16", "quantization_config": {"quant_method": "AWQ"}}, "bf16 fp16"),
        ({"dtype": "float16", "quantization_config": {"quant_method": "gptq"}}, "fp16"),
        (
            {"dtype": "float16", "quantization_config": {"bnb_4bit_compute_dtype": "bfloat16"}},
            "bf16 fp16",
        ),
    ],
)
def test_dtypes(keys, dtypes):
    needs = needs_of(dense("llama", 4096, 32, **keys), name="m", training=False)
    assert needs.dtypes == set(dtypes.split())
    assert len(needs.doubts) == len(needs.dtypes) - 1


@pytest.mark.parametrize(
    ("config", "dropout", "doubted"),
    [
        (dense("llama", 64, 1, attention_dropout=0.1), True, False),
        (dense("llama", 64, 1, hidden_dropout=0.1), False, False),
        (dense("bert", 64, 1), True, False),
        (dense("bert", 64, 1, attention_probs_dropout_prob=0), False, False),
        (dense("vit", 64, 1, attention_probs_dropout_prob=0.1), True, False),
        ({"model_type": "t5", "dropout_rate": 0.0}, False, False),
        ({"model_type": "mpt", "attn_config": {"attn_pdrop": 0.1}}, True, False),
        (dense("new", 64, 1), True, True),
    ],
)
def test_dropout_counts_only_in_training(config, dropout, doubted):
    assert not needs_of(config, name="m", training=False).dropout
    needs = needs_of(config, name="m", training=True)
    assert (needs.training, needs.dropout) == (True, dropout)
    assert any("dropout" in doubt for doubt in needs.doubts) == doubted
