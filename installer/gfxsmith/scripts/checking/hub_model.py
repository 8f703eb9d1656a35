"""A tiny Llama in the hub's format, with random weights. transformers is its reference."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers  # type: ignore[import-not-found]

from .tokens import verdict

PROMPT = [(37 * position + 5) % 1024 for position in range(20)]
_MARGIN = 0.4  # the logits' deviation is 1.6, so a token that is picked blindly is about 5 short


class HubModel:
    """It has no tokenizer. Its heads are those of one GPU's share of Llama 70B, a usual shape."""

    def __init__(self) -> None:
        config = transformers.LlamaConfig(
            vocab_size=1024,
            hidden_size=1024,
            intermediate_size=1024,
            num_hidden_layers=2,
            num_attention_heads=8,
            num_key_value_heads=1,
            max_position_embeddings=256,
            initializer_range=0.05,  # enough for attention to tell the positions apart
        )
        torch.manual_seed(0)
        self._model = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
        self.path = Path("tiny-llama").absolute()
        self._model.save_pretrained(self.path)

    def judge(self, tokens: Sequence[int]) -> object:
        """Count the tokens after `PROMPT`, and those that the model on the CPU would not pick."""
        with torch.no_grad():
            logits = self._model.float()(torch.tensor([[*PROMPT, *tokens]])).logits[0]
        return verdict(tokens, logits[len(PROMPT) - 1 :].tolist(), _MARGIN)
