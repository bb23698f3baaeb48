"""Notices what a step does to its batch, such as growing a cache, and puts it back.

It is put back in place, because compiled code may be guarded on the very objects.
"""

from collections import deque
from collections.abc import Callable, Iterable, MutableMapping, MutableSet
from functools import partial
from typing import Any

import numpy as np
import torch

from pt2bench import answers
from pt2bench.answers import Place

INPUT = "input"


class Input:
    def __init__(self, batch: Any) -> None:
        self.batch = batch
        self.gets_changed = False
        self._original = answers.owned(self._now())
        self._undo: list[Callable[[], object]] = []
        self._refills: dict[Place, Callable[[], object]] = {}
        self._altered: set[Place] = set()
        for place, part, is_leaf in answers.walk({INPUT: batch}):
            if isinstance(part, torch.Tensor | np.ndarray) and is_leaf:
                self._refills[place] = partial(_refill, part, self._original[place])
            if place and (undo := _undoing(part, is_leaf)):
                self._undo.append(undo)

    def _now(self) -> dict[Place, Any]:
        tree = {INPUT: self.batch}
        gradients = {
            (*place, "grad"): answers.flatten(part.grad)[()]
            for place, part, _ in answers.walk(tree)
            if _keeps_a_gradient(part)
        }
        return answers.flatten(tree) | gradients

    def changes(self, also: Iterable[Place] = ()) -> dict[Place, Any]:
        """The leaves that now differ, and those in `also`."""
        now, original = self._now(), self._original
        gone = dict.fromkeys(original.keys() - now.keys(), "removed")
        changed = gone | {
            place: leaf
            for place, leaf in now.items()
            if place not in original or not answers.same(leaf, original[place])
        }
        self.gets_changed |= bool(changed)
        self._altered |= changed.keys() & self._refills.keys()
        shown = {place: leaf for place, leaf in changed.items() if not self._is_memo(place)}
        return shown | {place: now[place] for place in also if place in now}

    def _is_memo(self, place: Place) -> bool:
        """A private attribute that was empty, as where a KeyedJaggedTensor keeps its offsets."""
        return any(
            name.startswith("_") and self._original.get(place[:depth], 0) is None
            for depth, name in enumerate(place, 1)
        )

    def restored(self) -> Any:
        if self.gets_changed:
            for undo in (*self._undo, *map(self._refills.__getitem__, self._altered)):
                undo()
        return self.batch


def _keeps_a_gradient(part: Any) -> bool:
    return isinstance(part, torch.Tensor) and part.requires_grad and part.is_leaf


def _refill(part: Any, original: torch.Tensor) -> None:
    if isinstance(part, np.ndarray):
        part[...] = original.numpy()
    elif part.shape == original.shape:
        part.detach().copy_(original)
    else:
        part.data = original.to(part.device, copy=True)


def _undoing(part: Any, is_leaf: bool) -> Callable[[], object] | None:
    if _keeps_a_gradient(part):
        return partial(setattr, part, "grad", None)
    if isinstance(part, MutableMapping):
        return partial(_put_back_items, part, dict(part))
    if isinstance(part, MutableSet):
        return partial(_put_back, part, part.__ior__, set(part))
    if isinstance(part, list | deque | bytearray):
        return partial(_put_back, part, part.extend, list(part))
    if not is_leaf and (held := answers.attributes(part)):
        return partial(_put_back_attributes, part, held)
    return None


def _put_back_items(mapping: MutableMapping[Any, Any], items: dict[Any, Any]) -> None:
    for key in mapping.keys() - items.keys():
        del mapping[key]
    for key, value in items.items():
        mapping[key] = value


def _put_back(container: Any, add: Callable[[Any], object], contents: Any) -> None:
    container.clear()
    add(contents)


def _put_back_attributes(part: Any, held: dict[str, Any]) -> None:
    for name in answers.attributes(part).keys() - held.keys():
        object.__delattr__(part, name)
    for name, value in held.items():
        object.__setattr__(part, name, value)
