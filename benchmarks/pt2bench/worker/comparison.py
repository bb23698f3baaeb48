"""Compares one tensor with the reference's, which has the same shape.

There are three tests: each element, the root mean square of each magnitude band, and in 16 bits
the scale of the whole tensor. docs/check.md explains them.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pt2bench.answers import is_inexact
from pt2bench.scenario import Normwise
from pt2bench.worker.differences import (
    distance,
    gain_of,
    is_16_bit,
    magnitudes,
    parts,
    positions_above,
    sum_of_squares,
    widened,
)
from pt2bench.worker.error_scale import ErrorScale, MagnitudeBand

MARGIN = 2
"""The factor on the probes' errors, which are themselves a few times those of eager code."""
GAIN_MARGIN = 4
"""The factor on the probes' gain. It is larger, because each probe gives only one gain."""
SMALL_RELATIVE_ERROR = 0.05
"""Up to this error, the message points to --tolerance."""


@dataclass(frozen=True)
class Mismatch:
    text: str
    size: float = math.inf
    """The error relative to what was expected. A wrong structure is worse than any wrong value."""


@dataclass
class _Squares:
    """Sums over the elements of one magnitude band."""

    count: int = 0
    of_errors: float = 0.0
    of_sizes: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Comparison:
    got: Tensor
    want: Tensor
    scale: ErrorScale
    tolerance: float
    adds_rounding: bool
    """Whether the learnt rounding is allowed on top of the tolerance."""
    rounding_factor: float
    """How many times coarser the variant's type may be than the type that the probes ran in."""

    def mismatch(self) -> Mismatch | None:
        if self._is_clearly_close():
            return None
        mismatch = self._test_elements()
        if mismatch is not None:
            return mismatch

        if is_inexact(self.want):
            for band, squares in zip(self.scale.bands, self._squares_by_band(), strict=True):
                mismatch = self._test_root_mean_square(squares, band)
                if mismatch is not None:
                    return mismatch

        return self._test_gain()

    def _is_clearly_close(self) -> bool:
        """Return whether the errors are too small to need the tests, as they nearly always are."""
        if self.want.numel() == 0:
            return True
        strictest = min(self.tolerance * band.typical for band in self.scale.bands)
        for got, want in parts(self.got, self.want):
            if float(distance(got, want).max()) > strictest / 2:
                return False
        return True

    def _margin(self, band: MagnitudeBand) -> float:
        """Return the factor by which a band's learnt rounding is allowed."""
        # A relative tolerance means nothing on pure noise, so even a plain one is added to there.
        if self.adds_rounding or (band.is_noise and self.tolerance > 0):
            return MARGIN * self.rounding_factor
        return 0.0

    def _suspects(self) -> Tensor:
        """Return the positions of the errors above what every element is allowed. They are few."""
        least_allowed = min(
            self.tolerance * band.typical + self._margin(band) * band.usual_rounding
            for band in self.scale.bands
        )
        found = []
        start = 0
        for got, want in parts(self.got, self.want):
            found.append(start + positions_above(distance(got, want), least_allowed))
            start += len(want)
        return torch.cat(found)

    def _test_elements(self) -> Mismatch | None:
        bands = self.scale.bands
        suspects = self._suspects()
        want = self.want.flatten()[suspects]
        error = distance(self.got.flatten()[suspects], want)
        sizes = magnitudes(want)
        band_numbers = self.scale.band_numbers(sizes)

        def by_element(by_band: list[float]) -> Tensor:
            return torch.tensor(by_band, dtype=torch.float64)[band_numbers]

        if isinstance(self.tolerance, Normwise):
            base = sizes + by_element([band.largest for band in bands])
        else:
            base = sizes + by_element([band.typical for band in bands])
        tolerated = self.tolerance * base

        margin = by_element([self._margin(band) for band in bands])
        max_rounding = by_element([band.max_rounding for band in bands])
        own_rounding = by_element([band.usual_rounding for band in bands])
        own_rounding += self.scale.fragility(suspects)

        # A few elements may exceed their own allowance, but none may exceed the band's limit.
        outliers = error > tolerated + margin * own_rounding
        beyond_limit = error > tolerated + MARGIN * margin * max_rounding
        if beyond_limit.any() or int(outliers.count_nonzero()) > self.scale.outliers_allowed:
            wrong = outliers | beyond_limit
            return self._describe_elements(suspects[wrong], error[wrong], base[wrong])
        return None

    def _squares_by_band(self) -> list[_Squares]:
        by_band = [_Squares() for _ in self.scale.bands]
        for got, want in parts(self.got, self.want):
            error = distance(got, want)
            sizes = magnitudes(want)
            for number, squares in enumerate(by_band):
                sizes_in_band = self.scale.select(sizes, sizes, number)
                squares.count += len(sizes_in_band)
                squares.of_sizes += sum_of_squares(sizes_in_band)
                squares.of_errors += sum_of_squares(self.scale.select(error, sizes, number))
        return by_band

    def _test_root_mean_square(self, squares: _Squares, band: MagnitudeBand) -> Mismatch | None:
        """Find errors that each pass, but that together are too large for rounding."""
        is_normwise = isinstance(self.tolerance, Normwise)
        if not (self.adds_rounding or is_normwise):
            return None
        rms_error = math.sqrt(squares.of_errors / max(squares.count, 1))
        rms_size = math.sqrt(squares.of_sizes / max(squares.count, 1))
        factor = 0.5 if is_normwise and squares.count > 1 else 2
        tolerated = factor * self.tolerance * max(rms_size, band.typical)
        if rms_error <= tolerated + self._margin(band) * band.rms_rounding:
            return None
        relative = rms_error / rms_size if rms_size else math.inf
        return self._with_tolerance(f"is off by {relative:.3g} of its norm", relative)

    def _test_gain(self) -> Mismatch | None:
        """Find a wrong factor. In 16 bits, rounding moves elements far, but not all one way."""
        if self.scale.gain is None or not self.adds_rounding or not is_16_bit(self.want):
            return None
        if any(band.is_noise for band in self.scale.bands):
            return None
        gain = gain_of(self.got, self.want)
        if abs(gain) <= 2 * self.tolerance + GAIN_MARGIN * self.scale.gain:
            return None
        direction = "large" if gain > 0 else "small"
        return self._with_tolerance(f"is {abs(gain):.1%} too {direction} as a whole", abs(gain))

    def _describe_elements(self, positions: Tensor, error: Tensor, base: Tensor) -> Mismatch:
        count = f"{len(positions)} of {self.want.numel()} elements"
        if not is_inexact(self.want):
            return Mismatch(f"differs in {count}", size=1 + len(positions) / self.want.numel())
        worst = positions[error.argmax()]
        got = widened(self.got)[worst].item()
        want = widened(self.want)[worst].item()
        text = f"is off by up to {error.max():.3g} (got {got:.7g}, expected {want:.7g}) in {count}"
        return self._with_tolerance(text, relative=float((error / base).max()))

    def _with_tolerance(self, text: str, relative: float) -> Mismatch:
        """Return a mismatch whose text ends with what would have been allowed."""
        text += f", at a tolerance of {self.tolerance:.3g}"
        if self.adds_rounding:
            text += " plus rounding"
        if relative <= max(SMALL_RELATIVE_ERROR, 3 * self.tolerance):
            text += f". That is only {relative:.2g} of its size; if it is meant, see --tolerance"
        return Mismatch(text, size=relative)
