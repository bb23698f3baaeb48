"""The embedding collections of a sharded model, and what feeds each."""

from dataclasses import dataclass, replace

from pt2bench.errors import InputError
from pt2bench.models.sparse_shape import SparseShape
from pt2bench.scenario import default_world_size, param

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


PRESETS = {
    "smoke": {"tiny": Case(feeds=FEEDS, features=2, batch=8, batches=3)},
    "quick": MODELS,
    "full": {name: replace(case, features=26, dim=64, batch=2048) for name, case in MODELS.items()},
}


def prepare(case: Case) -> Case:
    if len(set(case.feeds)) < len(case.feeds):
        raise InputError("--feeds takes each feed at most once")
    return replace(case, world_size=case.world_size or default_world_size())
