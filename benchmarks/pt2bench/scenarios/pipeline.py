"""Which sharded modules does torchrec's sparse pipeline take, and what does it gain?"""

from dataclasses import dataclass, replace

from pt2bench import InputError, Scenario, Step, param, workloads
from pt2bench.scenario import default_world_size
from pt2bench.scenarios.sparse_shape import NEEDS, SparseShape, footprint

FEEDS = ("direct", "module", "function")


@dataclass(frozen=True)
class Case(SparseShape):
    feeds: tuple[str, ...] = param(
        ("direct",),
        "a collection for each: fed by the batch, a module or a function",
        choices=FEEDS,
    )
    world_size: int | None = param(None, "ranks; default: 2", minimum=1)


MODELS = {"pipelinable": Case(), "partly-pipelinable": Case(feeds=FEEDS)}

scenario = Scenario(
    "pipeline",
    Case,
    version=1,
    summary="TrainPipelineBase against TrainPipelineSparseDist, and the modules left out",
    presets={
        "smoke": {"tiny": Case(feeds=FEEDS, features=2, batch=8, batches=3)},
        "quick": MODELS,
        "full": {
            name: replace(case, features=26, dim=64, batch=2048) for name, case in MODELS.items()
        },
    },
)
scenario.footprint(footprint)


@scenario.prepare
def prepare(case: Case) -> Case:
    if len(set(case.feeds)) < len(case.feeds):
        raise InputError("--feeds takes each feed at most once")
    return replace(case, world_size=case.world_size or default_world_size())


@scenario.batches
def batches(case: Case) -> range:
    """Only a count: a pipeline reads ahead, so it draws the seeded batches itself."""
    return range(case.batches)


@scenario.baseline(needs=NEEDS)
def base(case: Case) -> Step:
    return workloads.pipelines.step_of(case, sparse_dist=False)


@scenario.variant(needs=NEEDS)
def sparse_dist(case: Case) -> Step:
    return workloads.pipelines.step_of(case, sparse_dist=True)


@scenario.variant(needs=NEEDS)
def sparse_dist_postproc(case: Case) -> Step:
    return workloads.pipelines.step_of(case, sparse_dist=True, postproc=True)
