"""Right models, written in ways that a harness can trip over, and one that keeps what it reads."""

import functools
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

PROMPT = torch.randn(3, 6)


def drawn_on_import():
    return nn.Linear(6, 2), [(PROMPT,)]


@dataclass
class Query:
    terms: torch.Tensor


class Scorer(nn.Linear):
    def forward(self, query):
        return super().forward(query.terms)


def with_a_dataclass():
    return Scorer(6, 2), [(Query(torch.randn(3, 6)),)]


def lazy():
    return nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d()), [(torch.randn(4, 2, 5),)]


def jagged():
    rows = [torch.randn(length, 6) for length in (2, 4, 3)]
    return nn.Linear(6, 2), [(torch.nested.nested_tensor(rows, layout=torch.jagged),)]


class Spare(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.spare = nn.Linear(6, 2), nn.Linear(6, 2)

    def forward(self, x):
        return self.used(x.to(self.spare.weight.dtype))


def with_a_spare_layer():
    return Spare(), [(torch.randn(3, 6),)]


def logged(method):
    return lambda self, *args: method(self, *args)


def wrapped(method):
    return functools.wraps(method)(lambda self, *args: method(self, *args))


def decoder(decorate):
    class Decoder(nn.Module):
        @decorate
        def forward(self, x):
            return x.sin()

        @decorate
        def generate(self, x):
            return self(self(x))

    return Decoder()


class Attention(nn.Linear):
    def forward(self, x):
        hidden = super().forward(x)
        return flex_attention(hidden, hidden, hidden)


def flex():
    return Attention(16, 16).bfloat16(), [(torch.randn(1, 2, 8, 16).bfloat16(),)]


class Notebook(nn.Module):
    """It notes a page, and then answers from its notes."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 4)
        self.register_buffer("notes", torch.zeros(5, 4))

    def forward(self, page=None, question=None):
        if page is not None:
            return self.notes.copy_(self.words(page)).sum(0)
        return self.recall(question)

    def recall(self, question):
        return self.notes @ question


def notebook():
    torch.manual_seed(3)  # So another seed gives no other inputs.
    return Notebook(), [{"page": torch.tensor([4, 1, 7, 2, 8])}, {"question": torch.randn(4)}]
