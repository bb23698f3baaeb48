"""GPT-2 as transformers builds it, in the steps that a real job runs.

bench run --model examples/gpt2_steps.py:training --optimizer adamw --autocast bfloat16
bench run --model examples/gpt2_steps.py:decoding
bench run --model examples/gpt2_steps.py:prompts --mode generate --new-tokens 16
"""

from typing import Any

import torch
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel, StaticCache

CONFIG = GPT2Config(
    vocab_size=2000,
    n_positions=128,
    n_embd=128,
    n_layer=2,
    n_head=4,
    bos_token_id=0,
    eos_token_id=0,
)
PROMPT = 32


def training() -> tuple[torch.nn.Module, list[Any]]:
    batches = torch.randint(CONFIG.vocab_size, (2, 4, PROMPT))
    # With labels, the model returns its own loss.
    inputs = [{"input_ids": ids, "labels": ids, "use_cache": False} for ids in batches]
    return GPT2LMHeadModel(CONFIG), inputs


def decoding(static: bool = False) -> tuple[torch.nn.Module, list[Any]]:
    """One token after a prompt. The step grows the cache, and pt2bench puts it back."""
    model = GPT2LMHeadModel(CONFIG).eval()
    inputs = []
    for ids in torch.randint(CONFIG.vocab_size, (2, 1, PROMPT + 1)):
        cache = StaticCache(CONFIG, max_cache_len=64) if static else DynamicCache(config=CONFIG)
        with torch.no_grad():
            model(ids[:, :-1], past_key_values=cache)
        inputs.append({"input_ids": ids[:, -1:], "past_key_values": cache})
    return model, inputs


def decoding_with_a_static_cache() -> tuple[torch.nn.Module, list[Any]]:
    return decoding(static=True)


def prompts() -> tuple[torch.nn.Module, list[Any]]:
    """Each input holds the keywords of `generate`."""
    inputs = []
    for ids in torch.randint(1, CONFIG.vocab_size, (2, 1, PROMPT)):
        inputs.append({"input_ids": ids, "attention_mask": torch.ones_like(ids), "pad_token_id": 0})
    return GPT2LMHeadModel(CONFIG), inputs
