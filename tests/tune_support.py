import torch

from pt2bench.jobs.tune.confirmation import Confirmation
from pt2bench.jobs.tune.search import Search
from pt2bench.models import user_model
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.models.plan_source import source_of
from pt2bench.protocol import Survey
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.survey import survey
from support import PLANTED

SERVABLE = PLANTED / "servable.py"
NEXT = Search._next
MEASURE_STARTS = Confirmation._measure_starts


def try_only(monkeypatch, proposals, measuring_starts=False):
    """Have a search end after so many of its own proposals, whatever its budget."""

    def next_proposal(search, strategy, made):
        return NEXT(search, strategy, made) if len(made) < proposals else None

    monkeypatch.setattr(Search, "_next", next_proposal)
    starts = MEASURE_STARTS if measuring_starts else lambda *_: None  # Each imports torch anew.
    monkeypatch.setattr(Confirmation, "_measure_starts", starts)


def facts_of(factory, **fields):
    case = Case(model=f"{SERVABLE}:{factory}", **fields)
    return survey(case, Survey(job=None, pass_seconds=60, most_timed=3))


def plan_text(name, factory, backend="inductor", **fields):
    plan = Plan.named(name, Plan(Regions.WHOLE, backend=backend))
    return source_of(plan, facts_of(factory, **fields).outline)


def built(factory):
    torch.manual_seed(0)
    model, inputs = user_model.load(f"{SERVABLE}:{factory}")
    return model.eval(), inputs
