"""Divides a factory's inputs into those that are timed and those that are kept for quality."""

import hashlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pt2bench import answers
from pt2bench.scenarios.compile_granularity.case import Case, timed_count


@dataclass(frozen=True)
class Spare:
    """An input that is not timed."""

    given: Any
    is_new: list[bool]
    """For each example in it, whether no earlier input has that example too."""


def evenly_spread(total: int, count: int | None) -> list[int]:
    """Return positions from the middles of equal stretches, because inputs may be sorted."""
    if count is None or count >= total:
        return list(range(total))
    return [(2 * number + 1) * total // (2 * count) for number in range(count)]


def timed(case: Case, inputs: Sequence[Any]) -> list[Any]:
    return [inputs[position] for position in evenly_spread(len(inputs), timed_count(case))]


def spare(case: Case, inputs: Sequence[Any]) -> list[Spare]:
    """Return the other inputs in a fixed random order. A repeated example is no new evidence."""
    timed_positions = evenly_spread(len(inputs), timed_count(case))
    seen: set[bytes] = set()
    for position in timed_positions:
        seen.update(_example_digests(inputs[position]))
    others = sorted(set(range(len(inputs))) - set(timed_positions))
    random.Random(0).shuffle(others)

    found = []
    for position in others:
        is_new = []
        for digest in _example_digests(inputs[position]):
            is_new.append(digest not in seen)
            seen.add(digest)
        if any(is_new):
            found.append(Spare(inputs[position], is_new))
    return found


def example_count(given: Any) -> int:
    """Return the size of the first tensor's first dim, which is taken to be the batch."""
    sizes = [len(tensor) for tensor in _tensors(given) if tensor.dim()]
    return sizes[0] if sizes else 1


def attention_mask(given: Any) -> Tensor | None:
    mask = given.get("attention_mask") if isinstance(given, Mapping) else None
    if isinstance(mask, Tensor) and mask.dim() == 2:
        return mask.cpu() != 0
    return None


def _tensors(given: Any) -> list[Tensor]:
    return [leaf for leaf in answers.flatten(given).values() if isinstance(leaf, Tensor)]


def _example_digests(given: Any) -> list[bytes]:
    count = example_count(given)
    mask = attention_mask(given)
    tensors = [tensor for tensor in _tensors(given) if tensor.dim() and len(tensor) == count]
    if not tensors:
        return [repr(given).encode()]
    digests = []
    for row in range(count):
        digest = hashlib.sha256()
        for tensor in tensors:
            values = tensor[row]
            if mask is not None and tensor.shape[:2] == mask.shape:
                values = values[mask[row]]  # One sentence is padded differently in each batch.
            digest.update(values.reshape(-1).contiguous().view(torch.uint8).numpy().data)
        digests.append(digest.digest())
    return digests
