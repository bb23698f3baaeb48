"""Factories for `--model`."""

from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Output:
    logits: torch.Tensor
    more: dict


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.norm = nn.BatchNorm1d(8)
        self.dropout = nn.Dropout(0.3)

    def forward(self, x):
        return x + self.dropout(self.norm(self.linear(x)))


class Awkward(nn.Module):
    """Keyword inputs, nested outputs, tied weights, dropout, batch norm and a graph break."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 8)
        self.stages = nn.ModuleList([Stage(), Stage()])
        self.head = nn.Linear(8, 20, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, *, ids, scale):
        x = self.embedding(ids) * scale
        torch._dynamo.graph_break()
        for stage in self.stages:
            x = stage(x)
        return Output(self.head(x), {"hidden": [x, None]})


def awkward():
    return Awkward(), [{"ids": torch.randint(20, (16,)), "scale": 2} for _ in range(2)]


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = LlamaConfig(vocab_size=100, num_attention_heads=4, num_key_value_heads=2, **sizes)
    return LlamaForCausalLM(config), _tokens()


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=4)), _tokens()


def _tokens():
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(100, (2, 2, 8))]


def dlrm():
    from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
    from torchrec.models.dlrm import DLRM

    keys = ["a", "b"]
    tables = [EmbeddingBagConfig(50, 8, name=key, feature_names=[key]) for key in keys]
    model = DLRM(EmbeddingBagCollection(tables), 4, [16, 8], [16, 1])
    inputs = []
    for lengths in torch.randint(1, 4, (2, 12)):
        values = torch.randint(50, (int(lengths.sum()),))
        inputs.append((torch.randn(6, 4), KeyedJaggedTensor(keys, values, lengths=lengths)))
    return model, inputs


def raises():
    raise KeyError("no checkpoint")


def returns_only_the_model():
    return nn.Linear(2, 2)


def returns_bare_tensors():
    return nn.Linear(2, 2), [torch.ones(2)]
