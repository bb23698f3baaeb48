"""Builds the optimizer that `--optimizer` names."""

import functools
import inspect
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from pt2bench.errors import InputError, located
from pt2bench.models import user_model
from pt2bench.scenarios.compile_granularity.case import Case

BUILT_IN = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}
LEARNING_RATE = 1e-3


def optimizer_of(case: Case, model: nn.Module) -> Optimizer:
    spec = str(case.optimizer)
    if spec not in BUILT_IN:
        optimizer = _made_by_the_user(spec, model)
        _require_it_to_train(optimizer, model, name=f"--optimizer {spec}")
        return optimizer
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise InputError(f"{case.model} has no parameter to train; leave out --optimizer")
    return BUILT_IN[spec](parameters, lr=LEARNING_RATE)


def _made_by_the_user(spec: str, model: nn.Module) -> Any:
    make = user_model.load_function(spec, "optimizer")
    argument = model.parameters() if _is_an_optimizers_class(make) else model
    try:
        return make(argument)
    except Exception as error:
        file = getattr(getattr(make, "__code__", None), "co_filename", None)
        raise InputError(f"--optimizer {spec} raised {located(error, file)}") from error


def _is_an_optimizers_class(make: Any) -> bool:
    if isinstance(make, functools.partial):
        make = make.func
    return isinstance(make, type) and issubclass(make, Optimizer)


def _require_it_to_train(optimizer: Any, model: nn.Module, name: str) -> None:
    if not isinstance(optimizer, Optimizer):
        raise InputError(
            f"{name} must return a torch.optim.Optimizer, not a {type(optimizer).__name__}"
        )
    try:
        inspect.signature(optimizer.step).bind()
    except TypeError:
        raise InputError(
            f"{name} gives {type(optimizer).__name__}, whose step needs a closure. It decides how "
            "often the model runs, so the variants might not do equal work"
        ) from None

    held = []
    for group in optimizer.param_groups:
        held += group["params"]
    of_the_model = {id(parameter) for parameter in model.parameters()}
    if any(id(parameter) not in of_the_model for parameter in held):
        raise InputError(
            f"{name} holds a parameter that is not the model's, whose updates could not be "
            "checked; build it from the model that it is given"
        )
    if not any(parameter.requires_grad for parameter in held):
        raise InputError(f"{name} holds only frozen parameters, so it would train nothing")
