"""How far each element of a right answer may be from the reference's, and why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pt2bench.answers import is_inexact

LEAST_EXPONENT = -1080
# Magnitudes fall into tiers at a gap of this many octaves, if chance cannot explain it: the odds
# of n elements lying g octaves below the rest are 2 ** -(n * g).
LEAST_GAP, BEYOND_CHANCE = 4, 30
CAP_OCTAVES = 6  # Fewer, and the hot rows of a skewed table would count for too little.
BULK_OVER_MEDIAN = 20
FEW_ELEMENTS = 12
STRAYS = 2


@dataclass
class Tier:
    """Elements of like magnitude. A mask of -1e9 is one tier, and the logits under it another."""

    start: float
    typical: float
    """The scale for elements that cancel to near 0: their mean, with outliers capped."""
    largest: float
    # How far jitter moved them: in the main, at most, and in the root mean square.
    bulk: float = 0.0
    most: float = 0.0
    rms: float = 0.0

    @property
    def is_noise(self) -> bool:
        """Zero in theory, as a key bias's gradient is."""
        return self.rms > self.typical


@dataclass
class Yardstick:
    tiers: list[Tier]
    fragile: dict[str, Tensor] = field(default_factory=dict)
    """The `positions` that jitter tipped, as at a near-tie, and `by` how much."""
    unforeseen: int = 0
    """How many more may tip, though by no more than any did. Jitter finds only a sample."""
    gain: float | None = None
    """The most by which jitter scaled the tensor as a whole, once that is learnt."""

    @classmethod
    def of(cls, expected: Tensor) -> "Yardstick":
        if not is_inexact(expected):
            return cls([Tier(0, 0, 0)])
        sizes = magnitudes(expected)
        octave = (torch.frexp(sizes).exponent - LEAST_EXPONENT) * (sizes > 0)
        counts, sums = (
            torch.bincount(octave, weights).tolist() for weights in (None, sizes.double())
        )
        groups: list[list[int]] = []
        below = 0
        for at in (at for at, count in enumerate(counts) if at and count):
            gap = at - groups[-1][-1] - 1 if groups else 0
            if not groups or (gap >= LEAST_GAP and gap * below >= BEYOND_CHANCE):
                groups.append([])
                below = 0
            groups[-1].append(at)
            below += counts[at]
        tiers = [_tier(group, counts, sums) for group in groups] or [Tier(0, 0, 0)]
        tiers[0].start = 0
        tiers[-1].largest = float(sizes.max()) if len(sizes) else 0
        return cls(tiers)

    def tier_of(self, expected: Tensor) -> Tensor:
        """By element; where there is one tier, as nearly always, a single 0 that broadcasts."""
        if len(self.tiers) == 1:
            return torch.zeros(1, dtype=torch.int64)
        starts = torch.tensor([tier.start for tier in self.tiers[1:]], dtype=torch.float64)
        return torch.bucketize(magnitudes(expected).double(), starts, right=True)

    def members(self, values: Tensor, tier_of: Tensor, number: int) -> Tensor:
        return values if len(self.tiers) == 1 else values[tier_of == number]

    def learn(self, expected: Tensor, draws: Sequence[Tensor], gain: float) -> None:
        """From how far each element moved under each of two draws of jitter, and their gain."""
        first, second = (draw.flatten().float() for draw in draws)
        moved, tier_of = torch.maximum(first, second), self.tier_of(expected)
        is_float = is_inexact(expected)
        live = (magnitudes(expected) > 0) | (not self.tiers[0].largest)
        self.gain = gain * (1 + FEW_ELEMENTS / max(int(live.count_nonzero()), 1))
        for number, tier in enumerate(self.tiers):
            own, alive = (self.members(x, tier_of, number) for x in (moved, live))
            if not (count := int(alive.count_nonzero())):
                continue
            # A few elements give only a rough idea of their own noise.
            doubt = 1 + FEW_ELEMENTS / count
            tier.most = doubt * float(own.max())
            tier.rms = doubt * root_mean_square(own)
            usual = (
                doubt
                * BULK_OVER_MEDIAN
                * float((own if count == len(own) else own[alive]).median())
            )
            tier.bulk = min(tier.most, usual) * is_float
        bulk = torch.tensor([tier.bulk for tier in self.tiers])[tier_of]
        if len(positions := (moved > bulk).nonzero()[:, 0]):
            self.fragile = {"positions": positions, "by": moved[positions]}
        in_one_draw_only = int((moved > 2 * (bulk + torch.minimum(first, second))).count_nonzero())
        self.unforeseen = in_one_draw_only + (len(positions) // 2 + STRAYS) * is_float


def _tier(octaves: list[int], counts: list[int], sums: list[float]) -> Tier:
    total, seen = sum(counts[at] for at in octaves), 0
    median = next(at for at in octaves if (seen := seen + counts[at]) >= total / 2)
    cap = _size(median + CAP_OCTAVES)
    typical = sum(min(sums[at], counts[at] * cap) for at in octaves) / total
    return Tier(_size(octaves[0] - 1), typical, _size(octaves[-1]))


def _size(octave: int) -> float:
    return math.ldexp(1, min(octave + LEAST_EXPONENT, 1023))


def root_mean_square(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64)) / math.sqrt(max(len(x), 1))


def widened(x: Tensor) -> Tensor:
    """Flat, and in a type in which differences are exact enough."""
    if not is_inexact(x):
        return x.flatten()
    return (
        x.flatten() if x.element_size() >= 4 and x.dtype != torch.complex32 else x.flatten().float()
    )


def magnitudes(x: Tensor) -> Tensor:
    return (widened(x) if is_inexact(x) else x.flatten().float()).abs().nan_to_num(0, 0)


def is_16_bit(x: Tensor) -> bool:
    return x.dtype in (torch.bfloat16, torch.float16)


def gain_of(got: Tensor, expected: Tensor) -> float:
    """Return the share by which a tensor is too large as a whole. Random errors cancel in it."""
    a, b = widened(got), widened(expected)
    excess = ((a - b) * b.sign()).nan_to_num(0, 0, 0).sum(dtype=torch.float64)
    size = b.abs().nan_to_num(0, 0).sum(dtype=torch.float64)
    return float(excess / size) if size else 0.0


def distance(got: Tensor, expected: Tensor) -> Tensor:
    """By element. Integers are 1 apart or equal, and a NaN is far from all but another."""
    a, b = widened(got), widened(expected)
    if not is_inexact(b):
        return (a != b).float()
    error = (a - b).abs()
    if error.numel() and not error.max().isfinite():
        equal = (a == b) | (a.isnan() & b.isnan())
        error = error.nan_to_num(torch.inf, torch.inf).masked_fill(equal, 0)
    return error
