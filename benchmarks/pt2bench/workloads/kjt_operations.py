"""Single torchrec operations, for `compile-path`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torchrec import KeyedJaggedTensor

from pt2bench.scenario import Step, current_device
from pt2bench.workloads import sparse_features

if TYPE_CHECKING:
    from pt2bench.scenarios.compile_path import Case


def _operation(case: Case, keys: list[str]) -> Callable[[KeyedJaggedTensor], Any]:
    def parts(jagged: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return jagged.values(), jagged.lengths()

    backwards, halves = list(range(len(keys)))[::-1], [len(keys) // 2, (len(keys) + 1) // 2]
    if case.op == "permute":
        return lambda sparse: parts(sparse.permute(backwards))
    if case.op == "split":
        return lambda sparse: [parts(half) for half in sparse.split(halves)]
    if case.op == "to_dict":
        return lambda sparse: {key: parts(one) for key, one in sparse.to_dict().items()}
    lookup = sparse_features.collection(case, keys, current_device()).requires_grad_(False)
    return lambda sparse: lookup(sparse).values()


def step_of(case: Case, compiled: bool = False) -> Step:
    keys = sparse_features.feature_names(case.features)
    operation = _operation(case, keys)
    if compiled:
        operation = torch.compile(operation, backend=case.backend, fullgraph=True)
    return lambda batch: operation(batch.sparse(keys))
