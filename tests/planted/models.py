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


def t5():
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    model = T5ForConditionalGeneration(T5Config(vocab_size=100, decoder_start_token_id=0, **sizes))
    # Long enough for its relative positions to land exactly on a bucket's edge.
    return model, _tokens(length=40)


def bert():
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    mask = {"attention_mask": torch.ones(2, 8).triu(1).flip(1)}
    model = BertForMaskedLM(BertConfig(vocab_size=100, num_attention_heads=4, **sizes))
    return model, [batch | mask for batch in _tokens()]


def resnet():
    from transformers import ResNetConfig, ResNetForImageClassification

    sizes = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [2, 3]}
    model = ResNetForImageClassification(ResNetConfig(layer_type="basic", num_labels=10, **sizes))
    images, labels = torch.randn(2, 4, 3, 32, 32), torch.randint(10, (2, 4))
    return model, [{"pixel_values": x, "labels": y} for x, y in zip(images, labels, strict=True)]


def _tokens(length=8):
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(100, (2, 2, length))]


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


def stock_encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.TransformerEncoder(layer, 2), [(torch.randn(2, 4, 16),)]


def many_linears():
    torch._dynamo.config.accumulated_recompile_limit = 12  # In place of 256, which takes long.
    return nn.Sequential(*(nn.Linear(2, 2) for _ in range(14))), [(torch.randn(3, 2),)]


class DriftsWhenCompiled(nn.Linear):
    def forward(self, x):
        if torch.compiler.is_compiling():
            self.bias.data.add_(1e-5)  # Too little to show in the output.
        return super().forward(x)


def drifts_when_compiled():
    return DriftsWhenCompiled(4, 4), [(torch.randn(3, 4),)]


def raises():
    raise KeyError("no checkpoint")


def returns_only_the_model():
    return nn.Linear(2, 2)


def returns_bare_tensors():
    return nn.Linear(2, 2), [torch.ones(2)]
