"""A row for each plan, from the confirming rounds where it has them."""

from dataclasses import replace
from typing import Any

from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.jobs.tune.scoreboard import LEAST_FOR_AN_INTERVAL, Scoreboard
from pt2bench.measure.intervals import TIE, Interval
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.rows import payback, row_of, stored_quality, with_latency, with_speedup
from pt2bench.measure.until_known import TAIL_WITH_INTERIM_TESTS
from pt2bench.models.facts import Facts
from pt2bench.processes.handles import Failure
from pt2bench.report.tuning import QUICK_START_SECONDS, SHORT_JOB
from pt2bench.results.rows import Row


def rows_of(board: Scoreboard, facts: Facts) -> list[Row]:
    for one in board.plans:
        if one.has_time and not (board.is_timed(one) and board.is_timed(board.eager)):
            one.measurements.failure = Failure("timeout", "the search ended before it was timed")
    chosen = board.choice()
    rows = {one: _row(board, one) for one in board.plans}
    for one, row in rows.items():
        row.extra["chosen"] = one is chosen
    if chosen is not None:
        for purpose, best in _best_for(board, rows, chosen).items():
            rows[best].extra.setdefault("best_for", []).append(purpose)
        rows[chosen].extra.update(steps=board.goal.steps, max_memory=board.goal.max_memory)
        rows[chosen].extra.update(_about_the_search(board, facts))
    winner = board.winner
    if winner is not None and winner is not chosen and winner.has_time:
        rows[winner].extra["note"] = "it led the search, but fresh samples did not bear that out"
    return list(rows.values())


def _about_the_search(board: Scoreboard, facts: Facts) -> dict[str, Any]:
    about: dict[str, Any] = {
        "not_tried": board.not_tried,
        "all_inputs": facts.all_inputs,
        "instructions": [*facts.int8_instructions, *facts.bfloat16_instructions],
    }
    case = board.eager.case
    has_layers = facts.outline.linears or facts.outline.has_convolutions
    infers = case.mode != "train" and not case.grad and not facts.has_state
    about["may_lower_precision"] = bool(has_layers and infers and facts.is_float32)
    return about


def samples_of(board: Scoreboard, one: PlanRunner) -> list[list[float]]:
    """Return the samples that a plan's row was drawn from."""
    count = len(_rounds_of(board, one).times(one))
    samples = one.measurements.samples
    return samples[-count:] if board.is_confirmed(one) else samples[:count]


def _rounds_of(board: Scoreboard, one: PlanRunner) -> Rounds:
    return board.confirming if board.is_confirmed(one) else board.searching


def _row(board: Scoreboard, one: PlanRunner) -> Row:
    row = row_of(one)
    extra: dict[str, Any] = row.extra | {
        "plan_source": one.source,
        "plan_sha256": one.digest,
        "conditions": one.plan.conditions,
        "tried_because": one.why,
    }
    if one.culprits:
        extra["culprits"] = one.culprits
    if one.plan.left_eager:
        extra["left_eager"] = list(one.plan.left_eager)
    if one.plan.kept_exact:
        extra["kept_exact"] = list(one.plan.kept_exact)
    if one.fresh_loss and one.has_time:
        extra["quality"] = stored_quality(one, one.fresh_loss)
    if "quality" in extra:
        extra["quality"]["on_fresh_inputs"] = one.fresh_loss is not None
    row = replace(row, extra=extra)
    if one.has_time and (one.plan.is_lossy or one.objection):
        reasons = [*one.measurements.fallbacks, *filter(None, [one.objection])]
        row = replace(row, reason="; ".join(reasons) or None)
    return _with_times(board, one, row) if one.has_time else row


def _with_times(board: Scoreboard, one: PlanRunner, row: Row) -> Row:
    rounds = _rounds_of(board, one)
    latencies = rounds.latencies(board.plans)

    def speedup_over(other: PlanRunner) -> Interval:
        ratio = rounds.ratio(other, one, TAIL_WITH_INTERIM_TESTS)
        return ratio.around(latencies[other] / latencies[one])

    speedup = speedup_over(board.eager)
    # The machine may have drifted since a loser was timed, so it is placed by its ratio.
    eager_seconds = _rounds_of(board, board.eager).latencies(board.plans)[board.eager]
    seconds = eager_seconds / speedup.centre
    spread = 1 + rounds.latency(one, TAIL_WITH_INTERIM_TESTS).half_width
    row = with_latency(row, Interval(seconds, seconds / spread, seconds * spread))
    row = with_speedup(row, speedup)

    versus = {}
    for other in board.plans:
        shared_rounds = len(rounds.times(one, beside=other))
        if other is not one and other.has_time and shared_rounds >= LEAST_FOR_AN_INTERVAL:
            versus[other.name] = list(speedup_over(other))
    extra = row.extra | {
        "confirmed": board.is_confirmed(one),
        "processes": len(rounds.times(one)),
        "held_bytes": None if one.plan.is_exported else board.held_bytes(one),
        "versus": versus,
    }
    if board.goal.steps:
        extra["total_s"] = board.goal.cost(one.compile_seconds, seconds)
    extra |= payback(row, board.eager.name, speedup)
    return replace(row, extra=extra)


def _best_for(
    board: Scoreboard, rows: dict[PlanRunner, Row], chosen: PlanRunner
) -> dict[str, PlanRunner]:
    """Name the best plan for a short job, for a long one, the least memory and a quick start."""
    usable = [one for one in rows if board.may_win(one) and not one.needs_proof]
    latency = {one: rows[one].latency_s or 0 for one in usable}
    fitting = [one for one in latency if board.excess(one) <= board.excess(chosen)]
    counted = [one for one in latency if not one.plan.is_exported]
    least_memory = min(map(board.memory, counted))
    frugal = [one for one in counted if board.memory(one) <= (1 + TIE) * least_memory]
    steps = board.goal.steps

    best = {"short": chosen, "long": chosen, "memory": chosen}
    if not steps or steps > SHORT_JOB:
        best["short"] = min(fitting, key=lambda one: one.compile_seconds + SHORT_JOB * latency[one])
    if steps:
        best["long"] = min(fitting, key=latency.__getitem__)
    if chosen not in frugal:
        best["memory"] = min(frugal, key=latency.__getitem__)
    starts = {one: row.extra["start_s"] for one, row in rows.items() if "start_s" in row.extra}
    quick = [one for one, seconds in starts.items() if seconds <= QUICK_START_SECONDS]
    if quick:
        best["start"] = min(quick, key=latency.__getitem__)
    return best
