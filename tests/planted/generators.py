"""Factories for `--mode generate`."""

import torch
from transformers import (
    CompileConfig,
    GPT2Config,
    GPT2LMHeadModel,
    T5Config,
    T5ForConditionalGeneration,
)

END = 1
SIZES = {"vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 32}


def _gpt2(**settings):
    return GPT2LMHeadModel(GPT2Config(**SIZES, bos_token_id=END, eos_token_id=END, **settings))


def _prompts(**keywords):
    inputs = []
    for ids in torch.randint(2, 50, (2, 2, 5)):
        mask = torch.ones_like(ids)
        inputs.append({"input_ids": ids, "attention_mask": mask, "pad_token_id": 0, **keywords})
    return inputs


def gpt2():
    return _gpt2(), _prompts()


def sampling():
    return _gpt2(), _prompts(do_sample=True, top_p=0.9, num_return_sequences=2, max_new_tokens=4)


def compiles_itself():
    config = CompileConfig(backend="eager", mode=None)
    config._compile_all_devices = True  # As it does unasked on a GPU.
    return _gpt2(), _prompts(cache_implementation="static", compile_config=config)


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = T5Config(vocab_size=50, decoder_start_token_id=0, **sizes)
    return T5ForConditionalGeneration(config), _prompts()


class Head(torch.nn.Linear):
    """Token 2 leads token 3 by a hair, and only the end of the sequence is ahead of both."""

    def __init__(self, compiled_gain):
        super().__init__(16, 50)
        self.compiled_gain = compiled_gain

    def forward(self, x):
        logits = super().forward(x)
        logits[..., END] = 9.0
        logits[..., 2] = 8.0
        logits[..., 3] = 8.0 - 1e-6
        if torch.compiler.is_compiling():
            logits[..., 3] += self.compiled_gain
        return logits


def _with_head(compiled_gain):
    model = _gpt2(tie_word_embeddings=False)
    model.lm_head = Head(compiled_gain)
    return model, _prompts()


def near_tie():
    return _with_head(compiled_gain=2e-6)


def same_tokens_from_wrong_logits():
    return _with_head(compiled_gain=-0.5)


def beams():
    model, inputs = gpt2()
    model.generation_config.num_beams = 4
    return model, inputs


def timed_out():
    return _gpt2(), _prompts(max_time=1.0)


def headless():
    return _gpt2().transformer, _prompts()
