"""Compares a whole answer with the reference's: its structure, and then each leaf.

This file chooses the tolerance for each tensor. comparison.py applies it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pt2bench.answers import Opaque, Place, is_inexact, name_of
from pt2bench.scenario import Normwise, Rounding
from pt2bench.worker.comparison import Comparison, Mismatch
from pt2bench.worker.error_scale import ErrorScale
from pt2bench.worker.inputs import is_input

Tolerance = float | Mapping[str, float] | None

DTYPE_TOLERANCE = {torch.float64: 1e-9, torch.float16: 1e-2, torch.bfloat16: 8e-2}
FLOAT32_TOLERANCE = 1e-4


def usual_tolerance(dtype: torch.dtype) -> float:
    """Return the error that rounding often reaches in this type, when nothing else is known."""
    return DTYPE_TOLERANCE.get(dtype, FLOAT32_TOLERANCE)


def default_tolerance(dtype: torch.dtype) -> float:
    """Return what is allowed beside the learnt rounding: in 16 bits, a unit in the last place."""
    tolerance = min(usual_tolerance(dtype), FLOAT32_TOLERANCE)
    return max(tolerance, torch.finfo(dtype).eps)


def declared_tolerances(tolerance: Tolerance) -> list[float | None]:
    """Return the tolerance of each key of the answer, or the one tolerance for all."""
    if isinstance(tolerance, Mapping):
        return list(tolerance.values())
    return [tolerance]


def _adds_rounding(declared: float | None) -> bool:
    return declared is None or isinstance(declared, Rounding)


@dataclass
class Expected:
    """One step's right answer, with an error scale for each of its tensors."""

    leaves: dict[Place, Any]
    scales: dict[Place, ErrorScale]

    @classmethod
    def of(cls, leaves: dict[Place, Any]) -> "Expected":
        scales = {}
        for place, leaf in leaves.items():
            if isinstance(leaf, Tensor):
                scales[place] = ErrorScale.of(leaf)
        return cls(leaves, scales)

    def uncomparable(self) -> list[str]:
        """Name the leaves whose values the check cannot judge, each with the reason."""
        found = []
        for place, leaf in self.leaves.items():
            if isinstance(leaf, Opaque):
                found.append(f"{name_of(place)} ({leaf.kind})")
        for place, scale in self.scales.items():
            if is_inexact(self.leaves[place]) and all(band.is_noise for band in scale.bands):
                found.append(f"{name_of(place)} (only rounding noise)")
        return found


@dataclass(frozen=True)
class Check:
    """The settings with which answers are compared."""

    tolerance: Tolerance = None
    has_own_reference: bool = False
    """Whether the reference is not a variant. Its 64-bit types may then stand for narrower ones."""
    growth: float = 1.0
    """A factor on a declared tolerance, for state in which differences have built up."""
    guesses_rounding: bool = False
    """Allow what is usual for the dtype. That can excuse a mismatch, but proves no answer right."""
    only_form: bool = False
    """For a lossy variant, whose values are judged by their quality. They must still be numbers."""

    @property
    def allows_for_rounding(self) -> bool:
        """Whether the learnt rounding is added to the tolerance of any part of the answer."""
        return any(_adds_rounding(declared) for declared in declared_tolerances(self.tolerance))

    def rounding_may_explain(self, actual: Mapping[Place, Any], expected: Expected) -> bool:
        """Return whether rounding might explain a mismatch, going by nothing but the dtypes."""
        if not self.allows_for_rounding:
            return False
        loose = Check(has_own_reference=self.has_own_reference, guesses_rounding=True)
        return loose.passes(actual, expected)

    def mismatch(self, actual: Mapping[Place, Any], expected: Expected) -> str | None:
        """Describe the worst mismatch, or return None if the answer is right."""
        worst = self.worst(actual, expected)
        return None if worst is None else worst.text

    def worst(self, actual: Mapping[Place, Any], expected: Expected) -> Mismatch | None:
        """Return the worst mismatch, or None if the answer is right."""
        found = self._mismatches(actual, expected)
        return max(found, key=lambda mismatch: mismatch.size, default=None)

    def passes(self, actual: Mapping[Place, Any], expected: Expected) -> bool:
        """Return whether the answer is right, looking no further than its first mismatch."""
        return next(self._mismatches(actual, expected), None) is None

    def _mismatches(self, actual: Mapping[Place, Any], expected: Expected) -> Iterator[Mismatch]:
        in_only_one = expected.leaves.keys() ^ actual.keys()
        if in_only_one:
            yield _wrong_structure(min(in_only_one), expected)
            return
        for place in expected.leaves:
            mismatch = self._compare_leaf(place, actual[place], expected)
            if mismatch is not None:
                yield Mismatch(f"{name_of(place)} {mismatch.text}", mismatch.size)

    def _compare_leaf(self, place: Place, got: Any, expected: Expected) -> Mismatch | None:
        want = expected.leaves[place]
        if isinstance(got, Tensor) != isinstance(want, Tensor):
            return Mismatch(f"is a {type(got).__name__}, expected a {type(want).__name__}")
        if isinstance(want, Tensor):
            return self._compare_tensor(got, want, expected.scales[place], self._declared(place))
        if got == want:
            return None
        return Mismatch(f"is {got!r}, expected {want!r}")

    def _compare_tensor(
        self, got: Tensor, want: Tensor, scale: ErrorScale, declared: float | None
    ) -> Mismatch | None:
        if got.shape != want.shape:
            return Mismatch(f"has shape {list(got.shape)}, expected {list(want.shape)}")
        if self.only_form:
            return _wrong_form(got, want)
        if _adds_rounding(declared) and not self._accepts_dtype(got, want):
            return Mismatch(f"has dtype {got.dtype}, expected {want.dtype}")

        tolerance = 0.0
        rounding_factor = 1.0
        if is_inexact(want):
            dtype = want.dtype
            if want.dtype == torch.float64 and got.dtype != torch.float64:
                # A variant earns no looser check by answering in a coarser type than float32.
                dtype = torch.float32
            tolerance = self._tolerance_for(dtype, declared)
            rounding_factor = torch.finfo(dtype).eps / torch.finfo(want.dtype).eps

        comparison = Comparison(
            got=got,
            want=want,
            scale=scale,
            tolerance=tolerance,
            adds_rounding=_adds_rounding(declared),
            rounding_factor=rounding_factor,
        )
        return comparison.mismatch()

    def _declared(self, place: Place) -> float | None:
        """Return the tolerance that the scenario gives for this part of the answer."""
        if isinstance(self.tolerance, Mapping):
            key = place[0] if place else ""
            return self.tolerance.get(key)
        return self.tolerance

    def _accepts_dtype(self, got: Tensor, want: Tensor) -> bool:
        if got.dtype == want.dtype:
            return True
        is_same_kind = is_inexact(got) == is_inexact(want)
        return self.has_own_reference and want.element_size() == 8 and is_same_kind

    def _tolerance_for(self, dtype: torch.dtype, declared: float | None) -> float:
        if self.guesses_rounding:
            return usual_tolerance(dtype)
        if declared is None:
            return default_tolerance(dtype)
        if isinstance(declared, Rounding):
            return max(declared, torch.finfo(dtype).eps)
        if declared == 0:
            return 0.0
        if isinstance(declared, Normwise):
            return Normwise(declared * self.growth)
        return declared * self.growth


def _wrong_form(got: Tensor, want: Tensor) -> Mismatch | None:
    if got.dtype != want.dtype:
        return Mismatch(f"has dtype {got.dtype}, expected {want.dtype}")
    if (want.isfinite() & ~got.isfinite()).any():
        return Mismatch("has NaN or infinity where the reference has a number")
    return None


def _wrong_structure(place: Place, expected: Expected) -> Mismatch:
    """Describe a leaf that is in only one of the two answers."""
    if place in expected.leaves:
        return Mismatch(f"{name_of(place)} is missing")
    if is_input(place):
        return Mismatch(f"{name_of(place)} was changed, and the reference leaves it alone")
    return Mismatch(f"{name_of(place)} is not in the reference")
