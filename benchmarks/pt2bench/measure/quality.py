"""The quality that a lossy plan loses, with its interval, and the inputs that a verdict needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pt2bench.measure.intervals import USUAL_TAIL, Interval
from pt2bench.protocol import InputLoss, Losses

LEAST_INPUTS = 4
LEAST_EXAMPLES = 30
UNSEEN = -math.log(USUAL_TAIL)
"""How many bad examples a sample of any size may have missed, at the interval's confidence."""
WORSE_THAN_SEEN = 2
"""How many times as much as the worst example each of those is taken to lose."""
MOST_INPUTS = 10**7


@dataclass(frozen=True)
class Loss:
    """Its figures are in percent."""

    losses: Losses

    @property
    def inputs(self) -> int:
        return len(self.losses.by_input)

    @property
    def examples(self) -> int:
        return sum(one.examples for one in self.losses.by_input)

    @property
    def interval(self) -> Interval:
        return _interval(self.losses, scale=1)

    def is_within(self, max_loss: float) -> bool:
        return self._would_be_within(max_loss, self.inputs)

    def is_beyond(self, max_loss: float) -> bool:
        return self.interval.low > max_loss

    def inputs_needed(self, max_loss: float) -> int | None:
        """Return how many inputs like these would show it to be within, or None if none would."""
        inputs = LEAST_INPUTS
        while inputs < MOST_INPUTS and self.interval.centre < max_loss:
            if self._would_be_within(max_loss, inputs):
                return inputs
            inputs = math.ceil(1.02 * inputs)
        return None

    def examples_in(self, inputs: int) -> int:
        return math.ceil(inputs * self.examples / self.inputs)

    def _would_be_within(self, max_loss: float, inputs: int) -> bool:
        if inputs < LEAST_INPUTS or self.examples_in(inputs) < LEAST_EXAMPLES:
            return False
        return _interval(self.losses, scale=inputs / self.inputs).high <= max_loss

    def stored(self, measure: str, max_loss: float | None) -> dict[str, Any]:
        centre, low, high = self.interval
        return {
            "measure": measure,
            "loss": centre,
            "loss_low": low,
            "loss_high": high,
            "examples": self.examples,
            "max_loss": max_loss,
        }


def _interval(losses: Losses, scale: float) -> Interval:
    """Return the interval that `scale` times as many such inputs would give.

    The examples of one input are not independent, so the spread is taken between inputs. But a
    few rare examples often hold most of the loss, so the interval allows for unseen ones too.
    """
    total = scale * math.fsum(one.total for one in losses.by_input)
    units = scale * sum(one.units for one in losses.by_input)
    mean = total / units
    margin = _margin(losses.by_input, mean, scale)
    if losses.are_counts:
        low, high = _binomial(min(total, units), units)
        low = min(low, max(mean - margin, 0))
        high = max(high, mean + margin)
    else:
        # On a log scale, because losses are skewed.
        factor = math.exp(min(margin / mean, 50)) if mean else 1.0
        worst = max(one.worst for one in losses.by_input)
        low = mean / factor
        high = mean * factor + UNSEEN * WORSE_THAN_SEEN * worst / units
    return Interval(100 * mean, 100 * low, 100 * min(high, max(mean, 1)))


def _margin(by_input: Sequence[InputLoss], mean: float, scale: float) -> float:
    from scipy.special import stdtrit  # Slow to import, and most commands never need it.

    count = len(by_input)
    if count * scale < 2:
        return math.inf
    squares = math.fsum((one.total - mean * one.units) ** 2 for one in by_input)
    variance = squares * count / max(count - 1, 1) / scale
    error = math.sqrt(variance) / sum(one.units for one in by_input)
    return float(stdtrit(count * scale - 1, 1 - USUAL_TAIL)) * error


def _binomial(events: float, trials: float) -> tuple[float, float]:
    """Return Clopper and Pearson's interval."""
    from scipy.special import betaincinv

    low = betaincinv(events, trials - events + 1, USUAL_TAIL) if events else 0
    high = betaincinv(events + 1, trials - events, 1 - USUAL_TAIL) if events < trials else 1
    return float(low), float(high)


def percent(loss: float) -> str:
    if 0 < loss < 0.001:
        return "<0.001%"
    return f"{loss:.0f}%" if loss >= 10 else f"{loss:.2g}%"


def shortfall(loss: Loss, max_loss: float, available: int) -> str:
    """Say why `available` inputs do not show a plan to be within the limit."""
    needed = loss.inputs_needed(max_loss)
    if needed is None:
        return f"it loses {percent(loss.interval.centre)}, and the limit is {max_loss:g}%"
    return (
        f"to show that it loses under {max_loss:g}% takes about {needed:,} distinct inputs "
        f"({loss.examples_in(needed):,} examples), and there are {available:,} to spare"
    )
