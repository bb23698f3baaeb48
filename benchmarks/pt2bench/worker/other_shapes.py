"""Checks a built step on shapes that it was not built or timed on, as a service would call it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pt2bench import protocol
from pt2bench.environment import torch_private
from pt2bench.scenario import Observed, Step
from pt2bench.worker.checked_step import CheckedStep
from pt2bench.worker.inputs import Input
from pt2bench.worker.judge import Judge
from pt2bench.worker.passes import leaves_of, output_of
from pt2bench.worker.reference import FIRST_PASS, Reference
from pt2bench.worker.watcher import Watcher


def check_shapes(
    checked: CheckedStep,
    batches: Sequence[Any],
    reference: Reference,
    modules: dict[nn.Module, Any],
) -> protocol.ShapesChecked:
    step = checked.step
    compiles_before = torch_private.attempt_count()
    ran_eagerly = 0
    with Judge(checked.check, reference, FIRST_PASS, when=", on another shape") as judge:
        for position, batch in enumerate(batches):
            given = Input(batch)
            watcher = Watcher(modules)
            eager_calls_before = eager_calls(step)
            run = _in_inference_mode(step.run) if position % 2 else step.run
            answer = step.answer(output_of(step, given, position, watcher.watching(run)))
            judge.compare(position, leaves_of(answer, given, judge.expected(position)))
            if watcher.eager or eager_calls(step) > eager_calls_before:
                ran_eagerly += 1
    return protocol.ShapesChecked(torch_private.attempt_count() - compiles_before, ran_eagerly)


def _in_inference_mode(run: Step) -> Step:
    @torch.inference_mode()
    def infer(batch: Any) -> Any:
        return run(torch_private.map_tensors(torch.clone, batch))

    return infer


def eager_calls(step: Observed) -> int:
    """Return how many calls so far have gone round the step's exported program."""
    exported = step.exported()
    return 0 if exported is None else exported.eager_calls
