"""The training step: forward, a loss, backward and perhaps an update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pt2bench.scenario import Observed, current_device
from pt2bench.scenarios.compile_granularity.backward import Backward
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.forward import forward
from pt2bench.scenarios.compile_granularity.optimizers import optimizer_of
from pt2bench.scenarios.compile_granularity.state import State, whole
from pt2bench.scenarios.compile_granularity.user_loss import UserLoss

# Low enough never to overflow: a skipped update would be a shorter step.
LOSS_SCALE = 64.0
NEVER = 10**9


def step_of(
    case: Case,
    model: Callable[..., Any],
    state: State,
    after_backward: Callable[[list[Tensor]], object],
    compile_optimizer: Callable[[Any], Any],
) -> Observed:
    optimizer = None
    if case.optimizer:
        optimizer = compile_optimizer(optimizer_of(case, state.model))
    parameters = state.start_training()  # Only now, because the user's function may freeze some.
    scaler = torch.amp.GradScaler(
        current_device(),
        init_scale=LOSS_SCALE,
        growth_interval=NEVER,
        enabled=bool(optimizer) and case.autocast == "float16",
    )
    user_loss = UserLoss(case) if case.loss else None
    backward = Backward(case, scaler.scale)

    def forward_and_backward(batch: Any) -> dict[str, Any]:
        if user_loss is None:
            output = forward(case, model, batch)
            backward(output, batch)
            return {"output": output}
        arguments, target = user_loss.split(batch)
        output = forward(case, model, arguments)
        loss = user_loss(output, *target)
        scaler.scale(loss).backward()
        return {"output": output, "loss": loss.detach()}

    def train(batch: Any) -> dict[str, Any]:
        result = forward_and_backward(batch)
        after_backward(parameters)
        if optimizer:
            scaler.step(optimizer)
            scaler.update()
        result["gradient"] = state.take_gradients()
        return result

    def answer(result: dict[str, Any]) -> dict[str, Any]:
        gradients = {name: whole(gradient) for name, gradient in result["gradient"].items()}
        return {**result, "gradient": gradients, **state.changes()}

    def figures(_: Any) -> dict[str, Any]:
        return {"loss": "the user's" if user_loss else backward.source}

    return Observed(train, answer, figures=figures)
