"""The pretrained models that `bench tune` is judged on, with real text and photographs.

They need to reach the Hugging Face hub on first use, and `convnet` needs scikit-image.

bench tune --model examples/panel.py:encoder --quality cosine --max-loss 0.5
bench tune --model examples/panel.py:classifier --quality top1 --max-loss 0.5
bench tune --model examples/panel.py:convnet --quality kl --max-loss 0.5
bench tune --model examples/panel.py:generator --mode generate
bench tune --model examples/panel.py:encoder_training --optimizer adamw
"""

import functools
import random
import re
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

Built = tuple[nn.Module, list[Any]]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 8
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "hubble_deep_field", "retina", "rocket")


@functools.cache
def _sentences() -> list[str]:
    """Return the prose sentences of Python's language reference, which comes with Python."""
    text = " ".join(" ".join(topics.values()).split())
    found = set(re.findall(r"(?<=\. )[A-Z][^.]{30,160}\.(?= )", text))
    plain = {sentence for sentence in found if re.fullmatch(r"[\w ,;'()\"-]+\.", sentence)}
    sentences = sorted(plain)
    random.Random(0).shuffle(sentences)
    return sentences + sorted(found - plain)  # Those with code or markup come last.


def _batches(name: str, count: int) -> list[dict[str, Tensor]]:
    """Return batches of sentences, each padded to its longest."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batches = []
    for first in range(0, min(count * BATCH, len(_sentences()) - BATCH), BATCH):
        tokens = tokenizer(_sentences()[first : first + BATCH], padding=True, return_tensors="pt")
        batches.append({key: tokens[key] for key in ("input_ids", "attention_mask")})
    return batches


class SentenceEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        words = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).to(words.dtype)
        return F.normalize((words * weights).sum(1) / weights.sum(1), dim=-1)


def encoder() -> Built:
    """MiniLM, for sentence embeddings."""
    return SentenceEncoder(), _batches(MINILM, 40)


def classifier() -> Built:
    """DistilBERT, for sentiment. Showing that few labels change takes many sentences."""
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return model, _batches(name, 130)


def convnet() -> Built:
    """ResNet-50, on one crop of a photograph at a time."""
    from skimage import data

    mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
    deviation = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    draw = random.Random(0)
    inputs = []
    for name in PHOTOGRAPHS:
        photograph = torch.tensor(getattr(data, name)()).permute(2, 0, 1)
        _, height, width = photograph.shape
        for _ in range(12):
            side = round(draw.uniform(0.5, 1) * min(height, width))
            top = draw.randint(0, height - side)
            left = draw.randint(0, width - side)
            crop = photograph[None, :, top : top + side, left : left + side] / 255
            crop = F.interpolate(crop, 224, mode="bilinear", antialias=True)
            inputs.append((((crop - mean) / deviation).contiguous(),))
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, inputs


def generator() -> Built:
    """DistilGPT2, for sixteen tokens after one sentence."""
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    settings = {"max_new_tokens": 16, "pad_token_id": tokenizer.eos_token_id}
    prompts = [tokenizer(sentence, return_tensors="pt") for sentence in _sentences()[:80]]
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    return model, [{**prompt, **settings} for prompt in prompts]


def encoder_training() -> Built:
    """MiniLM learns to tell whether a sentence is longer than most in its batch."""
    batches = _batches(MINILM, 2)
    for batch in batches:
        lengths = batch["attention_mask"].sum(1)
        batch["labels"] = (lengths > lengths.median()).long()
    return transformers.AutoModelForSequenceClassification.from_pretrained(MINILM), batches
