"""One torchrec operation, and the shape of its batches."""

from dataclasses import dataclass
from typing import Any

from pt2bench.models.sparse_shape import SparseShape
from pt2bench.scenario import param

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


PRESETS = {
    "smoke": {"tiny": Case(batch=8, batches=2), "empty-batch": Case(batch=0, batches=1)},
    "quick": _cases(),
    "full": _cases(features=26, batch=2048),
}


def fails_when_empty(case: Case) -> str | None:
    if case.batch == 0 and case.op == "permute" and not case.variable_batch:
        return "error"
    return None
