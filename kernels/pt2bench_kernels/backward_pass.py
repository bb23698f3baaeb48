"""What can be learnt of the backward pass that is running. It takes torch's private APIs."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_running() -> bool:
    return torch._C._current_graph_task_id() != -1


def call_at_end(callback: Callable[[], None]) -> None:
    """Call it when this pass has succeeded. The pass owns it, so a failed pass drops it."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def accumulates_into(leaf: Tensor) -> bool:
    """Say whether this pass adds to `leaf.grad`, as `torch.autograd.grad` never does."""
    if not leaf.requires_grad:
        return False
    with torch.inference_mode(False):  # Inside an operator, this turns autograd back on.
        node = torch.autograd.graph.get_gradient_edge(leaf).node
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError as error:  # It refuses only a leaf that `autograd.grad` was asked for.
        raise RuntimeError(
            "torch.autograd.grad cannot return the gradient of tables that a fused optimizer or "
            "one from pt2bench_kernels.optim trains. Call backward(), leave the tables out of "
            "its inputs, or build them with optimizer=None and use a torch optimizer"
        ) from error


class _ScaledPass:
    """Stands for a pass whose loss a GradScaler multiplied, for as long as that pass runs."""

    def __call__(self) -> None:
        _scaled_passes.discard(self)


_scaled_passes: weakref.WeakSet[_ScaledPass] = weakref.WeakSet()


def loss_is_scaled() -> bool:
    return len(_scaled_passes) > 0


@functools.cache
def watch_grad_scalers() -> None:
    """Make `GradScaler.scale` mark its result, because nothing in a gradient shows the scaling."""
    scale = torch.amp.GradScaler.scale

    @functools.wraps(scale)
    def scale_and_mark(self: torch.amp.GradScaler, outputs: Any) -> Any:
        scaled = scale(self, outputs)
        if self.is_enabled():
            for loss in torch.utils._pytree.tree_leaves(scaled):
                if isinstance(loss, Tensor) and loss.requires_grad:
                    loss.register_hook(_mark_pass)
        return scaled

    torch.amp.GradScaler.scale = scale_and_mark  # type: ignore[method-assign]


def _mark_pass(_gradient: Tensor) -> None:
    mark = _ScaledPass()
    _scaled_passes.add(mark)
    call_at_end(mark)
