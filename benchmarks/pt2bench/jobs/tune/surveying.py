"""The one case that `bench tune` works on, and what a first look at its model shows."""

import contextlib
from dataclasses import asdict, replace

import msgspec

from pt2bench import cases, protocol
from pt2bench.errors import InputError
from pt2bench.jobs.tune.goal import Goal
from pt2bench.measure.plan import PlannedCase, make_plan
from pt2bench.measure.references import References
from pt2bench.measure.request import Request
from pt2bench.models.facts import Facts
from pt2bench.models.outline import Outline
from pt2bench.processes.handles import Failure
from pt2bench.scenario import torchrun_world_size
from pt2bench.scenarios.compile_granularity.case import TIMED_WITH_QUALITY, Case

SCENARIO = "compile-granularity"
OF_A_PLAN = ("quality", "max_loss")
"""The flags that `bench run` takes only with --plan."""
# A search makes some hundreds of passes over the timed inputs.
PASS_SHARE = 1 / 1000
NO_OUTLINE = Outline({}, [], [], [])


def planned_case(request: Request, goal: Goal) -> PlannedCase:
    if "model" not in request.flags:
        raise InputError("bench tune needs --model FILE.py:FACTORY")
    if "plan" in request.flags:
        raise InputError("bench tune makes a plan; to measure one, use `bench run --plan`")
    if "candidate" in request.flags:
        raise InputError("bench tune only compiles; to measure a candidate, use `bench run`")
    flags = {name: value for name, value in request.flags.items() if name not in OF_A_PLAN}
    planned, *others = make_plan(replace(request, scenarios=[SCENARIO], variants=(), flags=flags))
    if others:
        raise InputError(f"bench tune takes one case, and these flags make {len(others) + 1}")
    if planned.ranks or torchrun_world_size():
        raise InputError(
            "bench tune runs on one rank; measure its plan with `bench run --fsdp --plan`"
        )

    case = replace(planned.named.case, batch_range=goal.batch_range, length_range=goal.length_range)
    for name in request.flags.keys() & OF_A_PLAN:
        parameter = cases.parameters(planned.scenario)[name]
        value, *more = parameter.sweep(request.flags[name])
        if more:
            raise InputError(f"bench tune takes one {parameter.flag}")
        case = replace(case, **{name: value})
    # The goal's budget is all the time there is, so rounds may not grow with the model.
    budget = replace(planned.budget, seconds_are_given=True, has_short_rounds=True)
    planned = replace(planned, budget=budget)
    return _with_case(planned, planned.scenario.prepared(case))


def _with_case(planned: PlannedCase, case: Case) -> PlannedCase:
    params = cases.stored_params(case, cases.parameters(planned.scenario))
    return replace(planned, named=replace(planned.named, case=case, params=params))


def surveyed(
    planned: PlannedCase, references: References, goal: Goal
) -> tuple[PlannedCase, Facts, Failure | None]:
    """Return the case with its count of timed inputs. Eager's row will explain a failure best."""
    case = planned.named.case
    job = protocol.JobSpec(planned.source, asdict(case), at_default=[], variant="eager", stream="")
    most_timed = TIMED_WITH_QUALITY if case.quality else None
    request = protocol.Survey(job, PASS_SHARE * goal.budget, most_timed)
    try:
        with contextlib.closing(references.pool.worker(planned.budget.timeout)) as worker:
            reply = worker.call(request)
    except Failure as failure:
        return planned, Facts(NO_OUTLINE), failure
    references.pool.preload(reply.libraries)
    facts = msgspec.convert(reply.facts, Facts)
    return _with_case(planned, replace(case, timed_inputs=facts.timed_inputs)), facts, None


def require_facts_to_fit(planned: PlannedCase, facts: Facts, goal: Goal) -> None:
    if goal.has_ranges and facts.why_no_calls:
        raise InputError(f"a plan cannot be made for ranges of sizes, because {facts.why_no_calls}")
    if planned.named.case.quality and facts.has_state:
        raise InputError("--quality needs a model whose calls change neither it nor their inputs")
