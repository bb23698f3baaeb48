"""Builds whatever `--model` names."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from pt2bench.models import problem, user_model
from pt2bench.problem_files import problem_in


def load(spec: str) -> tuple[nn.Module, Iterable[Any]]:
    file = problem_in(spec)
    return problem.load(file) if file else user_model.load(spec)


def keeps_its_mode(spec: str | None) -> bool:
    """KernelBench never calls eval(), so its norms use the batch's statistics."""
    return problem_in(spec) is not None
