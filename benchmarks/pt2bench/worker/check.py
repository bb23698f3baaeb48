"""Compares an answer with the reference, element by element."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pt2bench.answers import Opaque, Place, is_inexact, name_of
from pt2bench.scenario import Normwise, Rounding
from pt2bench.worker.inputs import INPUT
from pt2bench.worker.yardstick import (
    Tier,
    Yardstick,
    distance,
    gain_of,
    is_16_bit,
    magnitudes,
    root_mean_square,
    widened,
)

Tolerance = float | Mapping[str, float] | None

DTYPE_TOLERANCE = {torch.float64: 1e-9, torch.float16: 1e-2, torch.bfloat16: 8e-2}
FLOAT32_TOLERANCE = 1e-4
MARGIN = 2
"""Over the jitter, which is itself a few times what eager's own rounding does."""
GAIN_MARGIN = 4
"""Wider, because each run gives a tensor only one gain."""
LITTLE = 0.05


def usual_tolerance(dtype: torch.dtype) -> float:
    return DTYPE_TOLERANCE.get(dtype, FLOAT32_TOLERANCE)


def default_tolerance(dtype: torch.dtype) -> float:
    """Return what is allowed beside the learnt rounding: in 16 bits, a unit in the last place."""
    return max(min(usual_tolerance(dtype), FLOAT32_TOLERANCE), torch.finfo(dtype).eps)


@dataclass(frozen=True)
class Mismatch:
    text: str
    size: float = math.inf
    """The error over the size of what is expected. One of structure is worse than any other."""


@dataclass
class Expected:
    """One step's right answer."""

    leaves: dict[Place, Any]
    yardsticks: dict[Place, Yardstick]

    @classmethod
    def of(cls, leaves: dict[Place, Any]) -> "Expected":
        tensors = {place: leaf for place, leaf in leaves.items() if isinstance(leaf, Tensor)}
        return cls(leaves, {place: Yardstick.of(leaf) for place, leaf in tensors.items()})

    def uncomparable(self) -> list[str]:
        opaque = {place: x.kind for place, x in self.leaves.items() if isinstance(x, Opaque)}
        noise = {
            place: "only rounding noise"
            for place, yardstick in self.yardsticks.items()
            if is_inexact(self.leaves[place]) and all(tier.is_noise for tier in yardstick.tiers)
        }
        return [f"{name_of(place)} ({why})" for place, why in (opaque | noise).items()]


@dataclass(frozen=True)
class Check:
    tolerance: Tolerance = None
    has_oracle: bool = False
    """The reference is no variant, so its 64-bit types may stand for narrower ones."""
    growth: float = 1.0
    """Of a declared tolerance, for state in which differences have had time to build up."""
    guesses_rounding: bool = False
    """Allow what is usual for the dtype. That can excuse a mismatch, but proves no answer right."""

    @property
    def allows_for_rounding(self) -> bool:
        given = self.tolerance
        declared = given.values() if isinstance(given, Mapping) else [given]
        return any(one is None or isinstance(one, Rounding) for one in declared)

    def is_within_the_usual(self, actual: Mapping[Place, Any], expected: Expected) -> bool:
        """Whether rounding might explain a mismatch, going by nothing but the dtypes."""
        usual = Check(None, self.has_oracle, guesses_rounding=True)
        return self.allows_for_rounding and usual.worst(actual, expected) is None

    def mismatch(self, actual: Mapping[Place, Any], expected: Expected) -> str | None:
        worst = self.worst(actual, expected)
        return worst.text if worst else None

    def worst(self, actual: Mapping[Place, Any], expected: Expected) -> Mismatch | None:
        for place in sorted(expected.leaves.keys() ^ actual.keys()):
            if place in expected.leaves:
                return Mismatch(f"{name_of(place)} is missing")
            if place[:1] == (INPUT,):
                return Mismatch(f"{name_of(place)} was changed, and the reference leaves it alone")
            return Mismatch(f"{name_of(place)} is not in the reference")
        found = []
        for place in expected.leaves:
            problem = self._leaf(place, actual[place], expected)
            if problem:
                found.append(Mismatch(f"{name_of(place)} {problem.text}", problem.size))
        return max(found, key=lambda mismatch: mismatch.size, default=None)

    def _leaf(self, place: Place, got: Any, expected: Expected) -> Mismatch | None:
        want = expected.leaves[place]
        if isinstance(got, Tensor) != isinstance(want, Tensor):
            return Mismatch(f"is a {type(got).__name__}, expected a {type(want).__name__}")
        if not isinstance(want, Tensor):
            return None if got == want else Mismatch(f"is {got!r}, expected {want!r}")
        if got.shape != want.shape:
            return Mismatch(f"has shape {list(got.shape)}, expected {list(want.shape)}")
        given = self.tolerance
        given = given.get(place[0] if place else "") if isinstance(given, Mapping) else given
        stands_for = (
            self.has_oracle and want.element_size() == 8 and is_inexact(got) == is_inexact(want)
        )
        by_rounding = given is None or isinstance(given, Rounding)
        if got.dtype != want.dtype and by_rounding and not stands_for:
            return Mismatch(f"has dtype {got.dtype}, expected {want.dtype}")
        # A variant earns no looser check by answering in a coarser type than float32.
        dtype = torch.float32 if got.dtype != want.dtype == torch.float64 else want.dtype
        if not is_inexact(want):
            tolerance: float = 0
        elif self.guesses_rounding:
            tolerance = usual_tolerance(dtype)
        elif given is None:
            tolerance = default_tolerance(dtype)
        elif by_rounding:
            tolerance = max(given, torch.finfo(dtype).eps)
        else:
            tolerance = type(given)(given * self.growth) if given else 0
        coarser = torch.finfo(dtype).eps / torch.finfo(want.dtype).eps if is_inexact(want) else 1
        return _Comparison(
            got, want, expected.yardsticks[place], tolerance, by_rounding, coarser
        ).problem()


@dataclass(frozen=True)
class _Comparison:
    got: Tensor
    want: Tensor
    yardstick: Yardstick
    tolerance: float
    by_rounding: bool
    coarser: float
    """Than the jittered reference's, the variant's rounding."""

    def _margin(self, tier: Tier) -> float:
        """A declared tolerance is added to only where it means nothing, on pure noise."""
        counts = self.by_rounding or (tier.is_noise and self.tolerance > 0)
        return MARGIN * self.coarser * counts

    def _scale(self, tier: Tier) -> float:
        return tier.largest if isinstance(self.tolerance, Normwise) else tier.typical

    def problem(self) -> Mismatch | None:
        error, tiers = distance(self.got, self.want), self.yardstick.tiers
        least = min(self.tolerance * tier.typical for tier in tiers) / 2
        if not error.numel() or float(error.max()) <= least:  # Nearly always.
            return None
        tier_of = self.yardstick.tier_of(self.want)

        def by_element(values: list[float]) -> Tensor:
            return torch.tensor(values, dtype=torch.float64)[tier_of]

        sizes = magnitudes(self.want)
        scale = sizes + by_element([self._scale(tier) for tier in tiers])
        margin, stated = by_element([self._margin(tier) for tier in tiers]), self.tolerance * scale
        noise = by_element([tier.bulk for tier in tiers])
        if fragile := self.yardstick.fragile:
            noise = noise.expand(len(error)).clone()
            noise[fragile["positions"]] += fragile["by"]
        off = error > stated + margin * noise
        beyond_any = error > stated + MARGIN * margin * by_element([tier.most for tier in tiers])
        if beyond_any.any() or int(off.count_nonzero()) > self.yardstick.unforeseen:
            return self._describe(error, off | beyond_any, scale)
        for number, tier in enumerate(tiers if is_inexact(self.want) else ()):
            own_error, own_sizes = (
                self.yardstick.members(x, tier_of, number) for x in (error, sizes)
            )
            if problem := self._bias(own_error, own_sizes, tier):
                return problem
        return self._wrong_scale()

    def _wrong_scale(self) -> Mismatch | None:
        """In 16 bits, rounding can move each element by several percent, but not all one way."""
        learnt = self.yardstick.gain
        if learnt is None or not (self.by_rounding and is_16_bit(self.want)):
            return None
        if any(tier.is_noise for tier in self.yardstick.tiers):
            return None
        gain = gain_of(self.got, self.want)
        if abs(gain) <= 2 * self.tolerance + GAIN_MARGIN * learnt:
            return None
        direction = "large" if gain > 0 else "small"
        text = f"is {abs(gain):.1%} too {direction} as a whole{self._terms(abs(gain))}"
        return Mismatch(text, abs(gain))

    def _bias(self, error: Tensor, sizes: Tensor, tier: Tier) -> Mismatch | None:
        """Errors that each pass may together be too large for rounding."""
        if not (self.by_rounding or isinstance(self.tolerance, Normwise)):
            return None
        found, size = root_mean_square(error), root_mean_square(sizes)
        share = 0.5 if isinstance(self.tolerance, Normwise) and len(error) > 1 else 2
        if (
            found
            <= share * self.tolerance * max(size, tier.typical) + self._margin(tier) * tier.rms
        ):
            return None
        relative = found / size if size else float("inf")
        return Mismatch(f"is off by {relative:.3g} of its norm{self._terms(relative)}", relative)

    def _describe(self, error: Tensor, off: Tensor, scale: Tensor) -> Mismatch:
        count = f"{int(off.sum())} of {len(off)} elements"
        if not is_inexact(self.want):
            return Mismatch(f"differs in {count}", 1 + float(off.float().mean()))
        at = int(error.where(off, 0).argmax())
        got, want = (widened(x)[at].item() for x in (self.got, self.want))
        relative = float((error / scale)[off].max())
        worst = f"{error[at]:.3g} (got {got:.7g}, expected {want:.7g})"
        return Mismatch(f"is off by up to {worst} in {count}{self._terms(relative)}", relative)

    def _terms(self, relative: float) -> str:
        terms = f", at a tolerance of {self.tolerance:.3g}" + " plus rounding" * self.by_rounding
        if relative <= max(LITTLE, 3 * self.tolerance):
            terms += f". That is only {relative:.2g} of its size; if it is meant, see --tolerance"
        return terms
