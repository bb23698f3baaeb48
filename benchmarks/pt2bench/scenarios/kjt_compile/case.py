"""The batches of a DLRM-style step, and whether its tables are sharded."""

from dataclasses import dataclass, replace

from pt2bench.models.sparse_shape import SparseShape
from pt2bench.scenario import default_world_size, param


@dataclass(frozen=True)
class Case(SparseShape):
    variable_batch: bool = param(False, "give each feature a batch size of its own")
    sharded: bool = param(False, "use DistributedModelParallel")
    world_size: int | None = param(None, "ranks, when sharded; default: 2", minimum=1)
    backend: str = "inductor"


def _cases(backend: str, features: int) -> dict[str, Case]:
    return {
        f"dlrm {variable_batch=} {sharded=} {backend=}": Case(
            variable_batch=variable_batch, sharded=sharded, backend=backend, features=features
        )
        for sharded in (False, True)
        for variable_batch in (False, True)
    }


PRESETS = {
    "smoke": {"tiny": Case(features=2, batch=8, batches=3, backend="aot_eager")},
    # aot_eager gives the same counts as inductor in a fraction of the time, but no speed-up.
    "quick": _cases("aot_eager", features=2),
    "full": _cases("inductor", features=4),
}


def prepare(case: Case) -> Case:
    if not case.sharded:
        return replace(case, world_size=None)
    return replace(case, world_size=case.world_size or default_world_size())


def fails_when_sharded(case: Case) -> str | None:
    return "error" if case.sharded else None
