"""Unsloth fine-tunes a tiny Llama with LoRA, and plain torch does the same. See docs/checks.md."""

import os
from importlib import import_module
from typing import Any

VOCABULARY, WIDTH, HIDDEN, HEADS, RANK = 96, 128, 256, 2, 8
HEAD, EPSILON, ROPE_BASE = WIDTH // HEADS, 1e-5, 10_000.0
# The first four are special. On a GPU, Unsloth clears the embedding of the one for padding.
TOKENS = [4 + 7 * position % (VOCABULARY - 4) for position in range(24)]
STEPS, RATE = 4, 0.1
LAYER = "model.layers.0."
ADAPTED = {
    **{f"self_attn.{part}_proj": (WIDTH, WIDTH) for part in "qkvo"},
    **{f"mlp.{part}_proj": (HIDDEN, WIDTH) for part in ("gate", "up")},
    "mlp.down_proj": (WIDTH, HIDDEN),
}
NORMS = ("model.norm", f"{LAYER}input_layernorm", f"{LAYER}post_attention_layernorm")


def unsloth_lora(gpu: int | None) -> tuple[list[float], bool]:
    """The loss before each step of gradient descent, and whether Unsloth's GPU code computed it."""
    os.environ.update(HF_HUB_OFFLINE="1", UNSLOTH_DISABLE_STATISTICS="1")
    os.environ["UNSLOTH_FORCE_CPU"] = str(int(gpu is None))
    unsloth, torch = import_module("unsloth"), import_module("torch")

    base, adapters = _weights()
    _save_model("tiny-llama", base)
    model, _ = unsloth.FastLanguageModel.from_pretrained(
        "tiny-llama", max_seq_length=64, load_in_4bit=False
    )
    model = unsloth.FastLanguageModel.get_peft_model(model, r=RANK, lora_alpha=RANK)
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    for name, parameter in trained.items():
        parameter.data.copy_(adapters[name.partition(LAYER)[2].removesuffix(".default.weight")])
    model.train()
    tokens = torch.tensor([TOKENS]).to(model.device)
    dtype = model.get_input_embeddings().weight.dtype

    def loss() -> Any:
        with torch.autocast(tokens.device.type, dtype, enabled=dtype != torch.float32):
            return model(input_ids=tokens, labels=tokens).loss

    return _descend(loss, trained), tokens.is_cuda and unsloth.DEVICE_TYPE == "hip"


def unsloth_lora_reference() -> list[float]:
    torch = import_module("torch")
    base, adapters = ({k: v.double() for k, v in each.items()} for each in _weights())
    tokens = torch.tensor(TOKENS)
    angles = torch.arange(len(TOKENS))[:, None] * ROPE_BASE ** (-torch.arange(0, HEAD, 2) / HEAD)
    future = torch.full((len(TOKENS),) * 2, -torch.inf).triu(1)

    def linear(x: Any, name: str) -> Any:
        change = adapters[f"{name}.lora_B"] @ adapters[f"{name}.lora_A"]
        return x @ (base[LAYER + name] + change).T

    def norm(x: Any, name: str) -> Any:
        return x / (x.square().mean(-1, keepdim=True) + EPSILON).sqrt() * base[name]

    def rotate(x: Any) -> Any:
        (a, b), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    def loss() -> Any:
        x = base["model.embed_tokens"][tokens]
        q, k, v = (
            linear(norm(x, NORMS[1]), f"self_attn.{part}_proj").view(-1, HEADS, HEAD).swapaxes(0, 1)
            for part in "qkv"
        )
        attended = (rotate(q) @ rotate(k).mT / HEAD**0.5 + future).softmax(-1) @ v
        x = x + linear(attended.swapaxes(0, 1).flatten(1), "self_attn.o_proj")
        gate, up = (linear(norm(x, NORMS[2]), f"mlp.{part}_proj") for part in ("gate", "up"))
        x = x + linear(gate * gate.sigmoid() * up, "mlp.down_proj")
        logits = norm(x, NORMS[0]) @ base["lm_head"].T
        return -logits[:-1].log_softmax(-1).gather(1, tokens[1:, None]).mean()

    return _descend(loss, {name: each.requires_grad_() for name, each in adapters.items()})


def _descend(loss: Any, parameters: dict[str, Any]) -> list[float]:
    losses = []
    for _ in range(STEPS):
        (value := loss()).backward()
        losses.append(value.item())
        for each in parameters.values():
            each.data -= RATE * each.grad
            each.grad = None
    return losses


def _weights() -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's, and the adapters' at the start. Every type holds them exactly."""
    torch = import_module("torch")
    random = torch.Generator().manual_seed(0)

    def matrix(*shape: int) -> Any:
        return torch.randint(-80, 81, shape, generator=random) / 512

    base = {name: matrix(VOCABULARY, WIDTH) for name in ("model.embed_tokens", "lm_head")}
    base |= {name: torch.randint(8, 25, (WIDTH,), generator=random) / 16 for name in NORMS}
    adapters = {}
    for name, (rows, columns) in ADAPTED.items():
        base[LAYER + name] = matrix(rows, columns)
        adapters[f"{name}.lora_A"] = matrix(RANK, columns)
        adapters[f"{name}.lora_B"] = matrix(rows, RANK)
    return base, adapters


def _save_model(directory: str, weights: dict[str, Any]) -> None:
    transformers, tokenizers = import_module("transformers"), import_module("tokenizers")
    special = {f"{kind}_token": f"<{kind}>" for kind in ("unk", "bos", "eos", "pad")}
    words = [*special.values(), *map(chr, range(32, 32 + VOCABULARY - len(special)))]
    letters = tokenizers.models.BPE({w: n for n, w in enumerate(words)}, [], unk_token=words[0])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(letters), **special
    ).save_pretrained(directory)
    transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=1,
        num_attention_heads=HEADS,
        rms_norm_eps=EPSILON,
        rope_theta=ROPE_BASE,
    ).save_pretrained(directory)
    tensors = {f"{name}.weight": each for name, each in weights.items()}
    save_file = import_module("safetensors.torch").save_file
    save_file(tensors, f"{directory}/model.safetensors", {"format": "pt"})
