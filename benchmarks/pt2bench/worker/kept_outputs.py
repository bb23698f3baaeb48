"""Holds on to a step's outputs, as its caller may, and notes those that a later step changes."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pt2bench import answers
from pt2bench.answers import Place
from pt2bench.worker.inputs import Input


@dataclass(frozen=True)
class _Kept:
    place: Place
    array: Any
    checksum: int


class KeptOutputs:
    """The latest output for each batch of the stream, each array with its checksum."""

    def __init__(self) -> None:
        self._by_position: dict[int, list[_Kept]] = {}
        self._overwritten: set[Place] = set()

    def keep(self, position: int, arrays: dict[Place, Any]) -> None:
        """Hold these arrays in place of the earlier ones for the same batch."""
        self._note_changes(self._by_position.get(position, []))
        self._by_position[position] = [
            _Kept(place, array, _checksum(array)) for place, array in arrays.items()
        ]

    def overwritten(self) -> set[Place]:
        """Return the places at which an array has changed while it was held."""
        for kept in self._by_position.values():
            self._note_changes(kept)
        return self._overwritten

    def release(self) -> None:
        self._by_position = {}

    def _note_changes(self, kept: list[_Kept]) -> None:
        for output in kept:
            if _checksum(output.array) != output.checksum:
                self._overwritten.add(output.place)


def arrays_of(answer: Any) -> dict[Place, Any]:
    """Return the dense tensors and numpy arrays themselves, and not copies."""
    return {place: part for place, part, _ in answers.walk(answer) if _is_dense(part)}


def returned_arrays(answer: Any, output: Any, given: Input) -> dict[Place, Any]:
    """Return the part of the answer that the step itself handed over.

    The rest is state that was read afterwards, or an input that the harness restores.
    """
    returned = _addresses(output)
    if given.gets_changed:
        returned -= _addresses(given.batch)
    return {place: x for place, x in arrays_of(answer).items() if _address(x) in returned}


def _addresses(tree: Any) -> set[int]:
    return {_address(array) for array in arrays_of(tree).values()}


def _is_dense(part: Any) -> bool:
    if isinstance(part, np.ndarray):
        return part.dtype.kind in answers.NUMBER_KINDS
    if type(part) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return part.layout == torch.strided and not (part.is_nested or part.is_meta)


def _address(array: Any) -> int:
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return array.untyped_storage().data_ptr()


def _checksum(array: Any) -> int:
    dense = answers.flatten(array)[()].resolve_conj().resolve_neg()
    packed = dense.flatten()
    if packed.stride() != (1,):
        packed = torch.empty(dense.numel(), dtype=dense.dtype).copy_(packed)
    return zlib.crc32(packed.view(torch.uint8).numpy().data)
