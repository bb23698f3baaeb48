"""What does the path that torchrec takes under compile cost, apart from the compiler's gain?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pt2bench import Scenario, Step, param, workloads
from pt2bench.scenarios.sparse_shape import NEEDS, SparseShape, footprint

OPERATIONS = ("permute", "split", "to_dict", "ebc")


@dataclass(frozen=True)
class Case(SparseShape):
    op: str = param("permute", "a KJT method, or an EmbeddingBagCollection", choices=OPERATIONS)
    batch: int = param(128, "samples; 0 is the empty batch", minimum=0)
    variable_batch: bool = param(False, "give each feature a batch size of its own")
    backend: str = "inductor"


def _cases(**sizes: Any) -> dict[str, Case]:
    cases = {
        f"kjt {op=} {variable_batch=}": Case(op=op, variable_batch=variable_batch, **sizes)
        for op in OPERATIONS
        for variable_batch in (False, True)
    }
    return cases | {"empty-batch": Case(batch=0, batches=1)}


scenario = Scenario(
    "compile-path",
    Case,
    version=1,
    summary="torchrec's operations in eager, on its compile-time path in eager, and compiled",
    presets={
        "smoke": {"tiny": Case(batch=8, batches=2), "empty-batch": Case(batch=0, batches=1)},
        "quick": _cases(),
        "full": _cases(features=26, batch=2048),
    },
)
scenario.footprint(footprint)


@scenario.batches
def batches(case: Case) -> Iterator[Any]:
    return workloads.sparse_features.stream(case, case.variable_batch)


def fails_when_empty(case: Case) -> str | None:
    return "error" if case.batch == 0 and case.op == "permute" and not case.variable_batch else None


@scenario.baseline(needs=NEEDS)
def eager(case: Case) -> Step:
    return workloads.kjt_operations.step_of(case)


@scenario.variant(needs=NEEDS, expect=fails_when_empty)
def eager_compile_path(case: Case) -> Step:
    from pt2bench import torchrec_private

    torchrec_private.take_compile_time_path()
    return eager(case)


@scenario.variant(needs=NEEDS, expect=fails_when_empty)
def compiled(case: Case) -> Step:
    return workloads.kjt_operations.step_of(case, compiled=True)
