"""One call of a model on one input."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import torch

from pt2bench.scenario import Step, current_device
from pt2bench.scenarios.compile_granularity.case import Case


def autocast(case: Case) -> contextlib.AbstractContextManager[Any]:
    if case.autocast is None:
        return contextlib.nullcontext()
    return torch.autocast(current_device(), getattr(torch, case.autocast))


def forward(case: Case, model: Callable[..., Any], arguments: Any) -> Any:
    """Call the model on a tuple of arguments or a dict of keywords."""
    with autocast(case):
        if isinstance(arguments, Mapping):
            return model(**arguments)
        if case.model or case.mode == "decode":
            return model(*arguments)
        return model(arguments[0])  # The Llama's tokens, without their labels.


def inference(case: Case, model: Callable[..., Any]) -> Step:
    """Return the step that only calls the model."""
    grad_mode = torch.enable_grad() if case.grad else torch.no_grad()

    @grad_mode
    def infer(batch: Any) -> Any:
        return forward(case, model, batch)

    return infer
