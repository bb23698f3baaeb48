"""Two pretrained models from the Hugging Face hub, which they need to reach on first use.

bench run --model examples/pretrained.py:distilbert
bench run --model examples/pretrained.py:minilm --optimizer adamw
"""

from typing import Any

import torch
from torch import nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

TOKENS = 40
# Each review is a verdict followed by a remark, so that there are two batches of eight.
VERDICTS = (
    ("I walked out before the end, and I wish that I had left sooner.", 0),
    ("It is the warmest and funniest film that I have seen this year.", 1),
    ("A dull story, badly told.", 0),
    ("Every scene is a small delight, and the last one made me cry.", 1),
)
REMARKS = (
    "The music stays with you.",
    "It runs for nearly three hours, most of them in one kitchen.",
    "My daughter, who is nine, slept through the middle and woke up for the storm at sea.",
    "Two of the actors are brothers.",
)


def _classifier(name: str, with_labels: bool) -> tuple[nn.Module, list[Any]]:
    tokenizer = AutoTokenizer.from_pretrained(name)
    batches = []
    for remarks in (REMARKS[:2], REMARKS[2:]):
        texts = [f"{verdict} {remark}" for verdict, _ in VERDICTS for remark in remarks]
        batch = dict(
            tokenizer(
                texts, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
            )
        )
        if with_labels:
            batch["labels"] = torch.tensor([label for _, label in VERDICTS for _ in remarks])
        batches.append(batch)
    return AutoModelForSequenceClassification.from_pretrained(name), batches


def distilbert() -> tuple[nn.Module, list[Any]]:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return _classifier(name, with_labels=False)


def minilm() -> tuple[nn.Module, list[Any]]:
    return _classifier("sentence-transformers/all-MiniLM-L6-v2", with_labels=True)
