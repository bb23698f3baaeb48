"""A row for each plan, from the fresh samples where it has them."""

from dataclasses import replace
from typing import Any

from pt2bench.jobs.tune.candidate import Candidate
from pt2bench.jobs.tune.contest import LEAST_FOR_AN_INTERVAL, Contest
from pt2bench.measure.conclude import payback, row_of
from pt2bench.measure.heats import Heats
from pt2bench.measure.intervals import TIE, Interval, across_groups, paired
from pt2bench.measure.stopping import TAIL_WITH_LOOKS
from pt2bench.processes.handles import Failure
from pt2bench.report.tuning import SHORT_JOB
from pt2bench.results.rows import Row


def rows_of(contest: Contest) -> list[Row]:
    for one in contest.candidates:
        if one.has_time and not (contest.is_timed(one) and contest.is_timed(contest.eager)):
            one.evidence.failure = Failure("timeout", "the search ended before it was timed")
    chosen = contest.choice()
    rows = {one: _row(contest, one) for one in contest.candidates}
    best = _best_for(contest, rows, chosen) if chosen else {}
    for one, row in rows.items():
        row.extra["chosen"] = one is chosen
        if purposes := [purpose for purpose, winner in best.items() if winner is one]:
            row.extra["best_for"] = purposes
    if chosen:
        goal = {key: value for key, value in vars(contest.goal).items() if key != "budget"}
        rows[chosen].extra.update(goal)
    if contest.winner and contest.winner is not chosen and contest.winner.has_time:
        rows[contest.winner].extra["note"] = (
            "it led the race, but fresh samples did not bear that out"
        )
    return list(rows.values())


def samples_of(contest: Contest, one: Candidate) -> list[list[float]]:
    """Those that its row was drawn from."""
    count = len(_heats_of(contest, one).times(one))
    return (
        one.evidence.samples[-count:] if contest.is_confirmed(one) else one.evidence.samples[:count]
    )


def _heats_of(contest: Contest, one: Candidate) -> Heats:
    return contest.confirming if contest.is_confirmed(one) else contest.searching


def _row(contest: Contest, one: Candidate) -> Row:
    row = row_of(one)
    extra: dict[str, Any] = row.extra | {
        "plan_source": one.source,
        "plan_sha256": one.digest,
        "conditions": one.plan.conditions,
        "tried_because": one.why,
    }
    extra |= {"culprits": one.culprits} if one.culprits else {}
    extra |= {"left_eager": list(one.plan.left_eager)} if one.plan.left_eager else {}
    if not one.has_time:
        return replace(row, extra=extra)
    heats, eager = _heats_of(contest, one), contest.eager
    levels = heats.levels()

    def speedup(over: Candidate) -> Interval:
        ratio = paired(heats.times(over, one), heats.times(one, over), TAIL_WITH_LOOKS)
        if one is not over:
            ratio = ratio.allowing(over.evidence.stretch, one.evidence.stretch)
        return ratio.around(levels[over] / levels[one])

    centre, low, high = speedup(eager)
    # The machine may have drifted since a loser was timed, so it is placed by its ratio.
    latency = _heats_of(contest, eager).levels()[eager] / centre
    own = across_groups(heats.times(one), TAIL_WITH_LOOKS).allowing(one.evidence.stretch)
    row = replace(row, latency_s=latency, speedup=centre, speedup_low=low, speedup_high=high)
    spread = 1 + own.half_width
    row = replace(row, latency_low_s=latency / spread, latency_high_s=latency * spread)
    extra |= {
        "confirmed": contest.is_confirmed(one),
        "processes": len(heats.times(one)),
        "held_bytes": contest.held_bytes(one),
        "versus": {
            other.name: list(speedup(other))
            for other in contest.candidates
            if other.has_time and other is not one
            if len(heats.times(one, other)) >= LEAST_FOR_AN_INTERVAL
        },
    }
    if contest.goal.steps:
        extra["total_s"] = contest.goal.cost(one.compile_seconds, latency)
    if row.compile_cold_s and row.graphs:
        extra |= payback(eager, speedup(eager), row)
    return replace(row, extra=extra)


def _best_for(
    contest: Contest, rows: dict[Candidate, Row], chosen: Candidate
) -> dict[str, Candidate]:
    latency = {one: row.latency_s or 0 for one, row in rows.items() if contest.may_win(one)}
    fitting = [one for one in latency if contest.excess(one) <= contest.excess(chosen)]
    least = min(map(contest.memory, latency))
    frugal = [one for one in latency if contest.memory(one) <= (1 + TIE) * least]
    steps = contest.goal.steps
    short = min(fitting, key=lambda one: one.compile_seconds + SHORT_JOB * latency[one])
    return {
        "short": chosen if steps and steps <= SHORT_JOB else short,
        "long": min(fitting, key=latency.__getitem__) if steps else chosen,
        "memory": chosen if chosen in frugal else min(frugal, key=latency.__getitem__),
    }
