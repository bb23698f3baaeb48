"""The function that `--loss` names, and the target that each input holds for it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench.errors import InputError, located
from pt2bench.models import user_model
from pt2bench.scenario import current_device
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.forward import autocast

TARGET = "target"


class UserLoss:
    """A user's `loss(output, target)`, or `loss(output)` if it needs no target."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.name = f"--loss {case.loss}"
        self.function = _loaded(case)
        code = self.function.forward if isinstance(self.function, nn.Module) else self.function
        self.file = getattr(getattr(code, "__code__", None), "co_filename", None)
        # A wrapper with `*args` accepts any count, and is taken for the usual kind of loss.
        self.takes_target = _accepts(code, count=0) or not _accepts(code, count=1)
        if self.takes_target and not _accepts(code, count=2):
            raise InputError(f"{self.name} must take (output, target), or the output alone")

    def split(self, batch: Any) -> tuple[Any, tuple[Any, ...]]:
        """Return the model's arguments, and those of the loss that follow the output."""
        if not self.takes_target:
            return batch, ()
        if isinstance(batch, Mapping):
            if TARGET not in batch:
                raise InputError(
                    f"{self.name} takes a target, so each input that is a dict needs the key "
                    f"'{TARGET}'; one has only {', '.join(batch)}"
                )
            keywords = {key: value for key, value in batch.items() if key != TARGET}
            return keywords, (batch[TARGET],)
        if len(batch) < 2:
            raise InputError(
                f"{self.name} takes a target, so each input that is a tuple must end with one, "
                "as in (x, target)"
            )
        return batch[:-1], (batch[-1],)

    def __call__(self, output: Any, *target: Any) -> Tensor:
        try:
            with autocast(self.case):
                loss = self.function(output, *target)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            # No InputError, because one variant's output may be to blame.
            raise BadLoss(f"{self.name} raised {located(error, self.file)}") from error
        if not isinstance(loss, Tensor):
            raise BadLoss(f"{self.name} must return a tensor, not a {type(loss).__name__}")
        if loss.numel() != 1:
            raise BadLoss(
                f"{self.name} must return a scalar, not a tensor of shape {list(loss.shape)}; "
                "take its mean or its sum"
            )
        if not loss.requires_grad:
            raise BadLoss(
                f"the result of {self.name} needs no gradient, so it would train nothing. Is it "
                "detached from the output, or is every parameter frozen?"
            )
        return loss


class BadLoss(Exception):
    """The user's loss raised, or gave something that backward cannot start from."""


def _loaded(case: Case) -> Callable[..., Any]:
    loss = user_model.load_function(str(case.loss), "loss")
    if isinstance(loss, type) and issubclass(loss, nn.Module):
        if not _accepts(loss, count=0):
            raise InputError(
                f"--loss {case.loss} is a class that needs arguments; name an instance"
            )
        loss = loss()
    if isinstance(loss, nn.Module):  # It may hold tensors, such as the weights of the classes.
        loss.to(current_device())
        if case.dtype:
            loss.to(getattr(torch, case.dtype))
    return loss


def _accepts(function: Callable[..., Any], count: int) -> bool:
    """Return whether the function can be called with this many positional arguments."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # One that is written in C++ does not say.
        return True
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True
