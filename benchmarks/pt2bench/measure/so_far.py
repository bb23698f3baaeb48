"""The estimate that is shown while a case is still being measured."""

from collections.abc import Sequence

from pt2bench.measure.intervals import TAIL_WITH_INTERIM_TESTS
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.runner import Runner
from pt2bench.units import human_seconds, three_digits

LEAST_ROUNDS_FOR_AN_INTERVAL = 3


def estimate_so_far(runners: Sequence[Runner], rounds: Rounds) -> str:
    """Describe the lead of the fastest runner over the next. A fallback's time is left out."""
    sound = [one for one in runners if one.has_time and not one.measurements.fallbacks]
    latencies = rounds.latencies(sound)
    if not latencies:
        return ""
    leader, *others = sorted(latencies, key=latencies.__getitem__)
    rivals = [other for other in others if rounds.ratios(other, leader)]
    if not rivals:
        return f"{leader.label} takes about {human_seconds(latencies[leader])}"

    rival = rivals[0]
    lead = f"{three_digits(latencies[rival] / latencies[leader])}×"
    if len(rounds.ratios(rival, leader)) < LEAST_ROUNDS_FOR_AN_INTERVAL:
        return f"{leader.label} is about {lead} as fast as {rival.label}"
    half_width = rounds.ratio(rival, leader, TAIL_WITH_INTERIM_TESTS).half_width
    return f"{leader.label} is {lead} (±{half_width:.1%}) as fast as {rival.label}"
