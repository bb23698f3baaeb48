"""The scale against which the errors in one tensor of an answer are judged.

It has two parts. The magnitude bands come from the reference's values alone. The rounding is
added later, from how far the rounding probes moved those values.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pt2bench.answers import is_inexact
from pt2bench.worker.differences import (
    AT_ONCE,
    magnitudes,
    positions_above,
    root_mean_square,
    widened,
)

# An octave holds the magnitudes between two neighbouring powers of 2. They are numbered from this
# exponent, which is below any float64's, so that number 0 is free to hold the zeros.
LOWEST_EXPONENT = -1080
HIGHEST_EXPONENT = 1023

# A new band starts after a gap of this many empty octaves, if chance cannot explain the gap.
# The odds of n elements lying g octaves below the rest are 2 ** -(n * g).
MIN_GAP_OCTAVES = 4
MIN_BITS_AGAINST_CHANCE = 30

# In a band's mean, outliers are capped at this many octaves above the median. With fewer, the hot
# rows of a skewed table would count for too little.
CAP_OCTAVES = 6

USUAL_ROUNDING_IN_MEDIANS = 20
FEW_ELEMENTS = 12
MIN_OUTLIERS_ALLOWED = 2


@dataclass
class MagnitudeBand:
    """Elements of like magnitude. A mask of -1e9 is one band, and the logits under it another."""

    start: float = 0.0
    """The lowest magnitude that belongs to the band."""
    typical: float = 0.0
    """The mean magnitude, with outliers capped. It is the scale for elements near 0."""
    largest: float = 0.0
    usual_rounding: float = 0.0
    """How far the probes moved any element that is not fragile."""
    max_rounding: float = 0.0
    """How far the probes moved any element at all."""
    rms_rounding: float = 0.0
    """The root mean square of how far the probes moved the elements."""

    @property
    def is_noise(self) -> bool:
        """Whether the elements are zero in theory, as the gradient of a key's bias is."""
        return self.rms_rounding > self.typical


@dataclass(frozen=True)
class FragileElements:
    """Elements that the probes moved further than is usual in their band, as at a near-tie."""

    positions: Tensor
    moved: Tensor


@dataclass
class ErrorScale:
    """The magnitude bands of one expected tensor, and the rounding that was learnt for it."""

    bands: list[MagnitudeBand]
    fragile: FragileElements | None = None
    outliers_allowed: int = 0
    """How many elements may exceed their own allowance. The probes miss some fragile ones."""
    gain: float | None = None
    """The most by which the probes scaled the tensor as a whole. None until that is learnt."""

    @classmethod
    def of(cls, expected: Tensor) -> "ErrorScale":
        """Return the scale of a tensor, with no rounding learnt yet."""
        if not is_inexact(expected):
            return cls([MagnitudeBand()])
        sizes, repeats = _tally(expected)
        octaves = torch.where(sizes > 0, torch.frexp(sizes).exponent - LOWEST_EXPONENT, 0)
        counts = torch.bincount(octaves, weights=repeats).long().tolist()
        sums = torch.bincount(octaves, weights=sizes * repeats).tolist()
        bands = [_band_of(group, counts, sums) for group in _split_at_gaps(counts)]
        if not bands:
            return cls([MagnitudeBand()])
        bands[0].start = 0.0
        bands[-1].largest = float(sizes.max())
        return cls(bands)

    def band_numbers(self, sizes: Tensor) -> Tensor:
        """Return the number of the band to which each of these magnitudes belongs."""
        starts = torch.tensor([band.start for band in self.bands[1:]], dtype=torch.float64)
        return torch.bucketize(sizes.double(), starts, right=True)

    def select(self, values: Tensor, sizes: Tensor, number: int) -> Tensor:
        """Return the values for the elements of one band, given all the elements' magnitudes."""
        if len(self.bands) == 1:
            return values
        is_inside = sizes >= self.bands[number].start
        if number + 1 < len(self.bands):
            is_inside &= sizes < self.bands[number + 1].start
        return torch.from_numpy(values.numpy()[is_inside.numpy()])  # torch's own is far slower.

    def fragility(self, positions: Tensor) -> Tensor:
        """Return how far the probes moved each of these elements if it is fragile, or else 0."""
        if self.fragile is None:
            return torch.zeros(len(positions))
        known = self.fragile.positions
        nearest = torch.searchsorted(known, positions).clamp(max=len(known) - 1)
        return self.fragile.moved[nearest].where(known[nearest] == positions, 0)

    def learn_rounding(self, expected: Tensor, first: Tensor, second: Tensor, gain: float) -> None:
        """Record the rounding, given how far each element moved under each of two seeds."""
        first = first.flatten()
        second = second.flatten()
        moved = torch.maximum(first, second).float()
        sizes = magnitudes(expected)

        # Exact zeros seldom move, and would pull the median down. They count only if all are zero.
        counted = sizes > 0
        if self.bands[0].largest == 0:
            counted = torch.ones_like(counted)
        self.gain = gain * _small_sample_factor(max(int(counted.count_nonzero()), 1))

        for number, band in enumerate(self.bands):
            _learn_band(
                band,
                moved=self.select(moved, sizes, number),
                counted=self.select(counted, sizes, number),
                is_float=is_inexact(expected),
            )

        usual_by_band = torch.tensor([band.usual_rounding for band in self.bands])
        candidates = positions_above(moved, float(usual_by_band.min()))
        usual = usual_by_band[self.band_numbers(sizes[candidates])]
        is_fragile = moved[candidates] > usual
        positions = candidates[is_fragile]
        if len(positions):
            self.fragile = FragileElements(positions, moved[positions])

        # Each element that only one seed tipped suggests another that neither did.
        by_both_seeds = torch.minimum(first[positions], second[positions])
        tipped_by_one_seed = moved[positions] > 2 * (usual[is_fragile] + by_both_seeds)
        self.outliers_allowed = int(tipped_by_one_seed.count_nonzero())
        if is_inexact(expected):
            self.outliers_allowed += len(positions) // 2 + MIN_OUTLIERS_ALLOWED


def _tally(expected: Tensor) -> tuple[Tensor, Tensor]:
    """Return the elements' magnitudes in float64, and how many elements have each.

    In a large tensor they are cut to 8 bits, which is ten times quicker and never allows more.
    """
    values = widened(expected)
    if values.dtype != torch.float32 or len(values) < 1 << 15:
        sizes = magnitudes(values).double()
        return sizes, torch.ones_like(sizes)
    # The 15 bits after the sign are the exponent and the start of the mantissa.
    repeats = torch.zeros(1 << 15, dtype=torch.int64)
    for part in values.split(AT_ONCE):
        leading_bits = (part.view(torch.int32) >> 16) & 0x7FFF
        repeats += torch.bincount(leading_bits, minlength=len(repeats))
    seen = repeats.nonzero()[:, 0]
    sizes = magnitudes((seen.int() << 16).view(torch.float32))
    return sizes.double(), repeats[seen].double()


def _learn_band(band: MagnitudeBand, moved: Tensor, counted: Tensor, is_float: bool) -> None:
    count = int(counted.count_nonzero())
    if count == 0:
        return
    factor = _small_sample_factor(count)
    band.max_rounding = factor * float(moved.max())
    band.rms_rounding = factor * root_mean_square(moved)
    if is_float:
        sample = moved.numpy()[counted.numpy()]
        middle = (count - 1) // 2
        sample.partition(middle)  # numpy finds a median several times faster than torch.
        usual = factor * USUAL_ROUNDING_IN_MEDIANS * float(sample[middle])
        band.usual_rounding = min(band.max_rounding, usual)


def _small_sample_factor(count: int) -> float:
    """Return a safety factor, because a few elements give only a rough idea of their noise."""
    return 1 + FEW_ELEMENTS / count


def _split_at_gaps(counts: list[int]) -> list[list[int]]:
    """Return the octaves of each band, given the number of elements in each octave."""
    groups: list[list[int]] = []
    elements_in_group = 0
    for octave, count in enumerate(counts):
        if octave == 0 or count == 0:
            continue
        if not groups or _is_real_gap(octave - groups[-1][-1] - 1, elements_in_group):
            groups.append([])
            elements_in_group = 0
        groups[-1].append(octave)
        elements_in_group += count
    return groups


def _is_real_gap(empty_octaves: int, elements_below: int) -> bool:
    is_wide = empty_octaves >= MIN_GAP_OCTAVES
    return is_wide and empty_octaves * elements_below >= MIN_BITS_AGAINST_CHANCE


def _band_of(octaves: list[int], counts: list[int], sums: list[float]) -> MagnitudeBand:
    elements = sum(counts[octave] for octave in octaves)
    cap = _top_of(_median_octave(octaves, counts, elements) + CAP_OCTAVES)
    capped_sum = sum(min(sums[octave], counts[octave] * cap) for octave in octaves)
    return MagnitudeBand(
        start=_top_of(octaves[0] - 1),
        typical=capped_sum / elements,
        largest=_top_of(octaves[-1]),
    )


def _median_octave(octaves: list[int], counts: list[int], elements: int) -> int:
    seen = 0
    for octave in octaves:
        seen += counts[octave]
        if seen >= elements / 2:
            break
    return octave


def _top_of(octave: int) -> float:
    """Return the power of 2 at which an octave ends."""
    return math.ldexp(1, min(octave + LOWEST_EXPONENT, HIGHEST_EXPONENT))
