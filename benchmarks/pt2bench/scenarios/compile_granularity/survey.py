"""Runs a model once, eagerly, to learn what plans can be made for it."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pt2bench import answers
from pt2bench.models import user_model
from pt2bench.models.outline import Outline
from pt2bench.scenarios.compile_granularity import work
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.state import State


def _shapes_in(batch: Any) -> tuple[Any, ...]:
    return tuple(tensor.shape for tensor in answers.tensors(batch))


def survey_model(case: Case, batches: Sequence[Any]) -> Outline:
    model = work.model_of(case)
    outline = work.outline_of(case, model, user_model.find_blocks(model, case.block))
    shapes = Counter(_shapes_in(batch) for batch in batches)
    called: set[str] = set()

    def noting(path: str, forward: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(forward)  # `generate` reads its signature.
        def noted(*args: Any, **kwargs: Any) -> Any:
            called.add(path)
            return forward(*args, **kwargs)

        return noted

    for path, module in model.named_modules():
        module.forward = noting(path, module.forward)  # A hook would miss `module.forward(x)`.
    step = work.step_of(case, model, State(model, case))
    for batch in batches:
        step(batch)
    uncalled = [path for path in outline.kinds if path not in called]
    # In `generate`, each token gives the model new shapes.
    shapes_recur = min(shapes.values()) > 1 and case.mode != "generate"
    return replace(outline, uncalled=uncalled, shapes_recur=shapes_recur)
