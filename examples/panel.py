"""The models that `bench tune` is judged on, from transformers' and torchrec's own classes.

bench tune --model examples/panel.py:convnet
bench tune --model examples/panel.py:encoder_training --optimizer adamw
"""

from typing import Any

import torch
from torch import nn

Built = tuple[nn.Module, list[Any]]
PROMPTS = (32, 48, 64)
WORDS = 8000


def _llama() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=WORDS,
        hidden_size=256,
        intermediate_size=704,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    return LlamaForCausalLM(config).eval()


def prefill() -> Built:
    model = _llama()
    prompts = [torch.randint(WORDS, (1, length)) for length in PROMPTS]
    return model, [{"input_ids": ids, "logits_to_keep": 1} for ids in prompts]


@torch.no_grad()
def decoding() -> Built:
    """One token after each prompt, on the cache that `generate` uses by default."""
    model, prompts = prefill()
    caches = [model(**prompt).past_key_values for prompt in prompts]
    return model, [
        {"input_ids": torch.randint(WORDS, (1, 1)), "past_key_values": cache} for cache in caches
    ]


def encoder() -> Built:
    """BERT-Mini, classifying four padded sentences."""
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        hidden_size=256, intermediate_size=1024, num_hidden_layers=4, num_attention_heads=4
    )
    mask = (torch.arange(64) < torch.tensor([[64], [51], [40], [23]])).long()
    batches = torch.randint(config.vocab_size, (2, 4, 64))
    inputs = [{"input_ids": ids, "attention_mask": mask} for ids in batches]
    return BertForSequenceClassification(config), inputs


def encoder_training() -> Built:
    model, inputs = encoder()
    return model, [batch | {"labels": torch.randint(2, (4,))} for batch in inputs]


def convnet() -> Built:
    """ResNet-18, on one image."""
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=[2, 2, 2, 2], num_labels=1000
    )
    model = ResNetForImageClassification(config)
    return model, [(torch.randn(1, 3, 224, 224),) for _ in range(2)]


def dlrm() -> Built:
    """Criteo's 13 dense and 26 sparse features, with one to three ids in a bag."""
    from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
    from torchrec.models.dlrm import DLRM

    keys = [f"sparse_{number}" for number in range(26)]
    rows = 5000
    dim = 32
    batch = 256
    tables = [EmbeddingBagConfig(rows, dim, name=key, feature_names=[key]) for key in keys]
    model = DLRM(
        EmbeddingBagCollection(tables),
        dense_in_features=13,
        dense_arch_layer_sizes=[512, 256, dim],
        over_arch_layer_sizes=[512, 256, 1],
    )
    inputs = []
    for lengths in torch.randint(1, 4, (3, len(keys) * batch)):
        values = torch.randint(rows, (int(lengths.sum()),))
        inputs.append((torch.randn(batch, 13), KeyedJaggedTensor(keys, values, lengths=lengths)))
    return model, inputs
