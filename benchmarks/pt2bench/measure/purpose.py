"""Which ratios between a case's variants matter, and how precisely each must be known."""

import enum
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from pt2bench.measure.runner import Runner

CLOSE = 1.25
# Beyond CLOSE, an interval may be wider by this many precisions for each 1% of the ratio.
WIDENING = 0.5
MOST_WIDENING = 10


class Purpose(enum.Flag):
    """Why the ratio of two variants matters. With neither reason, the table does not show it."""

    SPEEDUP = enum.auto()
    """One of them is the baseline."""
    LEAD = enum.auto()
    """One of them is the fastest so far."""


def purposes(
    latencies: Mapping[Runner, float], baseline: Runner | None
) -> Iterator[tuple[Runner, Runner, Purpose]]:
    """Yield each pair of these runners, with the reasons for which their ratio matters."""
    may_lead = {runner for runner in latencies if not runner.measurements.fallbacks}
    leader = min(may_lead, key=latencies.__getitem__, default=None)
    for first, second in itertools.combinations(latencies, 2):
        pair = {first, second}
        purpose = Purpose(0)
        if baseline in pair:
            purpose |= Purpose.SPEEDUP
        if leader in pair and pair <= may_lead:
            purpose |= Purpose.LEAD
        yield first, second, purpose


def precision_for(ratio: float, precision: float) -> float:
    """Return the half-width that will do. 50× ±10% is known, and 1.05× ±10% is not."""
    percent_beyond_close = 100 * max(abs(math.log(ratio)) - math.log(CLOSE), 0)
    return precision * min(1 + WIDENING * percent_beyond_close, MOST_WIDENING)


def baseline_of(runners: Sequence[Runner]) -> Runner | None:
    """Return the scenario's baseline, or the next peer if that cannot run here."""
    by_name = {runner.variant.name: runner for runner in runners}
    declared, *peers = runners[0].planned.scenario.baseline_and_peers()
    baseline = by_name.get(declared.name)
    if baseline is None or baseline.has_time:
        return baseline
    failure = baseline.measurements.failure
    if failure is None or failure.status != "unsupported":
        return None
    for variant in peers:
        peer = by_name.get(variant.name)
        if peer is not None and peer.has_time and not peer.measurements.fallbacks:
            return peer
    return None
