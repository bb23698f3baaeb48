"""Models for exported and lossy plans. Their own layers dawdle, so that such plans gain."""

import time

import torch
from torch import nn


class Layer(nn.Module):
    def __init__(self, dawdles=False):
        super().__init__()
        self.linear = nn.Linear(32, 32)
        self.dawdles = dawdles

    def forward(self, x):
        is_untouched = type(self.linear) is nn.Linear and not torch.compiler.is_compiling()
        if self.dawdles and is_untouched:
            time.sleep(0.002)
        return x + self.linear(x).tanh()


class Encoder(nn.Module):
    def __init__(self, dawdles=True):
        super().__init__()
        self.words = nn.Embedding(100, 32)
        self.layers = nn.Sequential(Layer(dawdles), Layer(dawdles))

    def forward(self, input_ids, attention_mask):
        weights = attention_mask.unsqueeze(-1)
        pooled = (self.layers(self.words(input_ids)) * weights).sum(1) / weights.sum(1)
        return {"embedding": pooled, "nothing": None}


def _sentences(count):
    inputs = []
    for number in range(count):
        length = 6 + number % 5
        mask = (torch.arange(length) < torch.randint(3, length + 1, (4, 1))).long()
        inputs.append({"input_ids": torch.randint(100, (4, length)), "attention_mask": mask})
    return inputs


def encoder():
    return Encoder(), _sentences(60)


def few_sentences():
    return Encoder(), _sentences(6)


def one_batch_again_and_again():
    return Encoder(), _sentences(1) * 60


class Outlier(nn.Module):
    """One huge input, which its weights ignore, leaves int8 no steps for the others."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(33, 32)
        self.linear.weight.data[:, -1] = 0

    def forward(self, x):
        return self.linear(nn.functional.pad(x, (0, 1), value=400.0))


def one_fragile_layer():
    model, inputs = encoder()
    model.layers.insert(1, Outlier())
    return model, inputs


class OddAtOne(Encoder):
    """Exporting takes a batch to be above 1, and so never sees this branch."""

    def forward(self, input_ids, attention_mask):
        output = super().forward(input_ids, attention_mask)
        if input_ids.shape[0] == 1:
            return {"embedding": -output["embedding"], "nothing": None}
        return output


def odd_at_one():
    return OddAtOne(), _sentences(30)


class AtMostTwelve(Encoder):
    def forward(self, input_ids, attention_mask):
        return super().forward(
            input_ids + 0 * torch.arange(12)[: input_ids.shape[1]], attention_mask
        )


def at_most_twelve():
    return AtMostTwelve(), _sentences(6)


def convnet():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(8 * 4 * 4, 10))
    return model, [(torch.randn(2, 3, 8, 8),) for _ in range(8)]


def prompts():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=50, n_positions=32, n_embd=16, n_layer=1, n_head=2)
    config.bos_token_id = config.eos_token_id = 0
    inputs = []
    for length in (4, 6):
        ids = torch.randint(1, 50, (1, length))
        inputs.append({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    settings = {"max_new_tokens": 3, "pad_token_id": 0}
    return GPT2LMHeadModel(config), [one | settings for one in inputs]


def similarity(output, expected):
    return torch.cosine_similarity(output["embedding"], expected["embedding"])


def distance(output, expected):
    return float(1 - similarity(output, expected).mean())
