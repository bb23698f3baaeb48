"""Does a training step over KeyedJaggedTensors recompile as the lengths change?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pt2bench import Scenario, Step, Unsupported, param, workloads
from pt2bench.scenario import default_world_size
from pt2bench.scenarios.sparse_shape import NEEDS, SparseShape, footprint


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


scenario = Scenario(
    "kjt-compile",
    Case,
    version=1,
    summary="recompiles of a DLRM-style training step as KeyedJaggedTensor lengths change",
    presets={
        "smoke": {"tiny": Case(features=2, batch=8, batches=3, backend="aot_eager")},
        # aot_eager gives the same counts as inductor in a fraction of the time, but no speed-up.
        "quick": _cases("aot_eager", features=2),
        "full": _cases("inductor", features=4),
    },
    processes={"quick": 2},  # aot_eager has no cache, so each process compiles it all again.
)
scenario.footprint(footprint)


@scenario.prepare
def prepare(case: Case) -> Case:
    return replace(
        case, world_size=(case.world_size or default_world_size()) if case.sharded else None
    )


@scenario.batches
def batches(case: Case) -> Iterator[Any]:
    return workloads.sparse_features.stream(case, case.variable_batch)


def fails_when_sharded(case: Case) -> str | None:
    return "error" if case.sharded else None


@scenario.baseline(needs=NEEDS)
def eager(case: Case) -> Step:
    return workloads.kjt_steps.step_of(case)


@scenario.variant(needs=NEEDS)
def compiled(case: Case) -> Step:
    return workloads.kjt_steps.step_of(case, {})


@scenario.variant(needs=NEEDS, compiled=True, expect=fails_when_sharded)
def fullgraph(case: Case) -> Step:
    return workloads.kjt_steps.step_of(case, {"fullgraph": True})


@scenario.variant(needs=NEEDS, compiled=True, expect=fails_when_sharded)
def fullgraph_flag(case: Case) -> Step:
    from pt2bench import torch_private

    if not torch_private.treat_kjt_sizes_as_unbacked():
        raise Unsupported("this torch no longer has Dynamo's KJT flag; see fullgraph-unbacked")
    return fullgraph(case)


@scenario.variant(needs=NEEDS, compiled=True, expect=fails_when_sharded)
def fullgraph_unbacked(case: Case) -> Step:
    from pt2bench import torchrec_private

    return workloads.kjt_steps.step_of(
        case, {"fullgraph": True}, torchrec_private.with_unbacked_lengths
    )


@scenario.variant(needs=NEEDS, compiled=True, only_if=lambda case: case.sharded)
def fullgraph_patched(case: Case) -> Step:
    from pt2bench import torchrec_private

    torchrec_private.patch_for_sharded_fullgraph()
    return fullgraph_unbacked(case)
