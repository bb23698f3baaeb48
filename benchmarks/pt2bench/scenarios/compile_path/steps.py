"""Single torchrec operations, for `compile-path`."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torchrec import KeyedJaggedTensor

from pt2bench.environment import torchrec_private
from pt2bench.models import sparse_features
from pt2bench.scenario import Step, current_device
from pt2bench.scenarios.compile_path.case import Case


def _operation(case: Case, keys: list[str]) -> Callable[[KeyedJaggedTensor], Any]:
    def parts(jagged: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return jagged.values(), jagged.lengths()

    backwards = list(reversed(range(len(keys))))
    halves = [len(keys) // 2, (len(keys) + 1) // 2]
    if case.op == "permute":
        return lambda sparse: parts(sparse.permute(backwards))
    if case.op == "split":
        return lambda sparse: [parts(half) for half in sparse.split(halves)]
    if case.op == "to_dict":
        return lambda sparse: {key: parts(one) for key, one in sparse.to_dict().items()}
    lookup = sparse_features.collection(case, keys, current_device()).requires_grad_(False)
    return lambda sparse: lookup(sparse).values()


def stream(case: Case) -> Iterator[sparse_features.Batch]:
    return sparse_features.stream(case, case.variable_batch)


def _step(case: Case, wrap: Callable[[Any], Any] = lambda function: function) -> Step:
    keys = sparse_features.feature_names(case.features)
    operation = wrap(_operation(case, keys))
    return lambda batch: operation(batch.sparse(keys))


def eager(case: Case) -> Step:
    return _step(case)


def eager_compile_path(case: Case) -> Step:
    torchrec_private.take_compile_time_path()
    return eager(case)


def compiled(case: Case) -> Step:
    return _step(case, wrap=torch.compile(backend=case.backend, fullgraph=True))
