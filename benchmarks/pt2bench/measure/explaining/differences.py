"""Turns two profiles into the causes of a measured difference."""

import math
import statistics
from collections.abc import Sequence

from pt2bench.causes import Cause, Explanation, amount_of
from pt2bench.measure.explaining.matching import Group, groups_of
from pt2bench.measure.explaining.naming import Half, cause_of
from pt2bench.measure.explaining.profiles import Profile, Turn, cost_of_an_event
from pt2bench.measure.intervals import USUAL_TAIL
from pt2bench.parts import Part

# No smaller share of the step's time or peak is worth a name.
LEAST_SHARE = 0.002
# Each side's workers share a parent, which can make the same work this much quicker on one side.
BIAS = 0.05


def causes_of_time(
    before: Profile, after: Profile, step_seconds: float, difference: float
) -> Explanation:
    """`step_seconds` is the earlier step's time as it was measured, and `difference` the rise."""
    event_cost = cost_of_an_event([before, after])
    # The machine's speed may have changed since the timing.
    measured = step_seconds + (step_seconds + difference)
    scale = measured / (_plain_seconds(before) + _plain_seconds(after))

    def seconds_in(turn: Turn, parts: Sequence[Part]) -> float:
        profiled = sum(turn.seconds.get(part, 0) for part in parts)
        events = sum(turn.events.get(part, 0) for part in parts)
        return scale * (profiled - events * event_cost)

    def half(profile: Profile, parts: Sequence[Part]) -> Half:
        turns = [turn for of_round in profile.rounds for turn in of_round]
        amounts = {
            one: statistics.median(seconds_in(turn, [one]) for turn in turns) for one in parts
        }
        return Half(amounts, profile.facts)

    def rise_by_round(group: Group) -> list[float]:
        rises = []
        for old_turns, new_turns in zip(before.rounds, after.rounds, strict=True):
            pairs = zip(old_turns, new_turns, strict=True)
            each = [
                seconds_in(new, group.after) - seconds_in(old, group.before) for old, new in pairs
            ]
            rises.append(statistics.median(each))
        return rises

    least = LEAST_SHARE * step_seconds
    candidates = []
    for group in groups_of(before.facts, after.facts):
        old, new = half(before, group.before), half(after, group.after)
        if max(old.total, new.total) > least:
            candidates.append((group, old, new))

    causes = []
    for group, old, new in candidates:
        rises = rise_by_round(group)
        rise = statistics.fmean(rises)
        cause = cause_of(old, new)
        bias = BIAS * old.total if cause["change"] is None else 0
        # The chance of naming a part that is no cause is shared among all that could be named.
        doubt = _half_width(rises, USUAL_TAIL / len(candidates))
        if abs(rise) > least and abs(rise) - doubt > bias:
            half_width = _half_width(rises, USUAL_TAIL)
            cause["seconds"] = rise
            cause["seconds_low"] = rise - half_width
            cause["seconds_high"] = rise + half_width
            causes.append(cause)
    return _explanation(causes, difference)


def causes_of_memory(before: Profile, after: Profile, peak: int, difference: int) -> Explanation:
    """Compare what each step holds at its own peak. That has no noise, and so no interval."""

    def half(profile: Profile, parts: Sequence[Part]) -> Half:
        return Half({part: profile.facts[part].bytes_at_peak for part in parts}, profile.facts)

    causes = []
    for group in groups_of(before.facts, after.facts):
        old, new = half(before, group.before), half(after, group.after)
        rise = round(new.total - old.total)
        if abs(rise) > LEAST_SHARE * peak:
            cause = cause_of(old, new)
            cause["bytes"] = rise
            causes.append(cause)
    return _explanation(causes, difference)


def _plain_seconds(profile: Profile) -> float:
    by_round = [[turn.plain_seconds for turn in turns] for turns in profile.rounds]
    return statistics.fmean(map(statistics.median, by_round))


def _half_width(values: Sequence[float], tail: float) -> float:
    from scipy.special import stdtrit  # Slow to import, and most commands never need it.

    count = len(values)
    return float(stdtrit(count - 1, 1 - tail)) * statistics.stdev(values) / math.sqrt(count)


def _explanation(causes: list[Cause], difference: float) -> Explanation:
    """Put first what adds most to the difference, and last what works against it."""
    for cause in causes:
        cause["share"] = amount_of(cause) / difference if difference else None
    causes.sort(key=amount_of, reverse=difference >= 0)
    return Explanation(causes, unexplained=difference - sum(map(amount_of, causes)))
