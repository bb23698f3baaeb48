"""Notices what a step does to its batch, such as growing a cache, and restores the batch.

It is restored in place, because compiled code may be guarded on the very objects.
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
"""The key under which the changed parts of a batch join the answer."""

Undo = Callable[[], object]


def is_input(place: Place) -> bool:
    return place[:1] == (INPUT,)


class Input:
    """One batch, with what is needed to restore it."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        self.gets_changed = False
        self._original = answers.owned(self._leaves())
        self._structure_undos: list[Undo] = []
        self._array_undos: dict[Place, Undo] = {}
        self._changed_arrays: set[Place] = set()
        for place, part, is_leaf in answers.walk({INPUT: batch}):
            if not place:  # This is the dict that was made just above.
                continue
            if isinstance(part, torch.Tensor | np.ndarray) and is_leaf:
                self._array_undos[place] = partial(_restore_array, part, self._original[place])
            undo = _structure_undo(part, is_leaf)
            if undo is not None:
                self._structure_undos.append(undo)

    def changes(self, also: Iterable[Place] = ()) -> dict[Place, Any]:
        """Return the leaves that differ from the original batch, and those at the places `also`."""
        now = self._leaves()
        changed = dict.fromkeys(self._original.keys() - now.keys(), "removed")
        for place, leaf in now.items():
            if place not in self._original or not answers.same(leaf, self._original[place]):
                changed[place] = leaf
        if changed:
            self.gets_changed = True
        self._changed_arrays |= changed.keys() & self._array_undos.keys()

        shown = {place: leaf for place, leaf in changed.items() if not self._is_cached(place)}
        for place in also:
            if place in now:
                shown[place] = now[place]
        return shown

    def restored(self) -> Any:
        """Return the batch, after undoing whatever a step has been seen to do to it."""
        if self.gets_changed:
            for undo in self._structure_undos:
                undo()
            for place in self._changed_arrays:
                self._array_undos[place]()
        return self.batch

    def _leaves(self) -> dict[Place, Any]:
        """Return the batch's leaves as they are now, with any gradients."""
        tree = {INPUT: self.batch}
        gradients = {}
        for place, part, _ in answers.walk(tree):
            if _keeps_a_gradient(part):
                gradients[(*place, "grad")] = answers.flatten(part.grad)[()]
        return answers.flatten(tree) | gradients

    def _is_cached(self, place: Place) -> bool:
        """Return whether it is in a private attribute that was None, as a KJT's offsets are."""
        for depth, name in enumerate(place, start=1):
            holder = place[:depth]
            if name.startswith("_") and holder in self._original and self._original[holder] is None:
                return True
        return False


def _keeps_a_gradient(part: Any) -> bool:
    return isinstance(part, torch.Tensor) and part.requires_grad and part.is_leaf


def _restore_array(part: Any, original: torch.Tensor) -> None:
    if isinstance(part, np.ndarray):
        part[...] = original.numpy()
    elif part.shape == original.shape:
        part.detach().copy_(original)
    else:
        part.data = original.to(part.device, copy=True)


def _structure_undo(part: Any, is_leaf: bool) -> Undo | None:
    """Return a function that gives a container or an object back what it holds now."""
    if _keeps_a_gradient(part):
        return partial(setattr, part, "grad", None)
    if isinstance(part, MutableMapping):
        return partial(_restore_items, part, dict(part))
    if isinstance(part, MutableSet):
        return partial(_restore_contents, part, add=part.__ior__, contents=set(part))
    if isinstance(part, list | deque | bytearray):
        return partial(_restore_contents, part, add=part.extend, contents=list(part))
    if is_leaf:
        return None
    attributes = answers.attributes(part)
    if attributes:
        return partial(_restore_attributes, part, attributes)
    return None


def _restore_items(mapping: MutableMapping[Any, Any], items: dict[Any, Any]) -> None:
    for key in mapping.keys() - items.keys():
        del mapping[key]
    for key, value in items.items():
        mapping[key] = value


def _restore_contents(container: Any, add: Callable[[Any], object], contents: Any) -> None:
    container.clear()
    add(contents)


def _restore_attributes(part: Any, original: dict[str, Any]) -> None:
    for name in answers.attributes(part).keys() - original.keys():
        object.__delattr__(part, name)
    for name, value in original.items():
        object.__setattr__(part, name, value)
