"""Optimizers that update only the rows that were looked up, and make no dense gradient."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pt2bench_kernels.lookup_gradient import LookupGradient, from_dense, merged
from pt2bench_kernels.rule import Rule
from pt2bench_kernels.sparse_gradient import SparseGradient
from pt2bench_kernels.tables import Table, tables_of
from pt2bench_kernels.trained_tables import TrainedTables

__all__ = ["SGD", "RowwiseAdagrad"]


class _TableOptimizer(torch.optim.Optimizer):
    """Its state is all kept under the first parameter, because a kernel takes it in one piece."""

    def __init__(self, tables: TrainedTables, settings: dict[str, Any]) -> None:
        if not isinstance(tables, TrainedTables):
            raise TypeError(
                f"{type(self).__name__} takes the tables' own module, a TableBatchedEmbeddingBag "
                f"or our EmbeddingBagCollection, not a {type(tables).__name__}"
            )
        if tables.optimizer:
            raise ValueError(
                f"these tables already update themselves with optimizer='{tables.optimizer}'; "
                "build them with optimizer=None"
            )
        if not settings["lr"] >= 0:
            raise ValueError(f"lr must be 0 or more, not {settings['lr']}")
        super().__init__(tables._weights(), settings)
        self._tables = tables
        tables._sparse_gradients = True

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_tables": self._tables}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("it trains one module's tables; give other parameters to another")
        super().add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        weight = self.param_groups[0]["params"][0]
        saved = state_dict["state"].get(state_dict["param_groups"][0]["params"][0], {})
        wanted = self._first_state()
        if saved and _shapes(saved) != _shapes(wanted):
            raise ValueError(
                f"the optimizer's state has {_shapes(saved)}, but this one needs {_shapes(wanted)}"
            )
        super().load_state_dict(state_dict)
        # torch has cast the state to the tables' dtype, which can be too narrow for it.
        self.state[weight] = {name: wanted[name].copy_(saved[name]) for name in saved}

    @torch._disable_dynamo
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        # State that was made in inference mode could not be updated outside it.
        with torch.inference_mode(False), torch.no_grad():
            self._update()
        return loss

    def _update(self) -> None:
        weights = self._tables._weights()
        if list(map(id, weights)) != list(map(id, self.param_groups[0]["params"])):
            raise RuntimeError(
                "the tables' parameters were replaced after the optimizer was built; build it again"
            )
        sparse = _sparse_gradient(weights)
        dense = _dense_gradients(self._tables)
        if sparse is None and not dense:
            return
        if sparse is not None:
            sparse.require_finite(weights)
        for table, gradient in dense.items():
            gradient.require_finite([table.of(weights)])

        rule = self._rule(weights[0])
        if sparse is not None:
            sparse.apply(weights, rule)
        for table, gradient in dense.items():
            gradient.apply([table.of(weights)], _rule_for_one(table, rule))
        torch.autograd.graph.increment_version(weights)
        self.state[weights[0]]["seed"] += 1

    def _rule(self, weight: Tensor) -> Rule:
        state = self.state[weight]
        if not state:
            state.update(self._first_state())
        group = self.param_groups[0]
        _refuse_captured_number(group["lr"], weight)
        return Rule(
            rate=_on_device_of(weight, group["lr"]),
            momentum=state.get("sum"),
            eps=_on_device_of(weight, group["eps"]) if "eps" in group else None,
            seed=state["seed"] if self._tables._rounds_at_random else None,
            only_finite=True,
        )

    def _first_state(self) -> dict[str, Tensor]:
        device = self._tables._weights()[0].device
        return {"seed": self._tables._seed.to(device, copy=True)}


class SGD(_TableOptimizer):
    """`row -= lr * gradient`, as `torch.optim.SGD` does with no momentum or weight decay."""

    def __init__(self, tables: TrainedTables, lr: float | Tensor = 0.01) -> None:
        super().__init__(tables, {"lr": lr})


class RowwiseAdagrad(_TableOptimizer):
    """`sum += mean(gradient²)` for each row, and then `row -= lr * gradient / (√sum + eps)`."""

    def __init__(self, tables: TrainedTables, lr: float | Tensor = 0.01, eps: float = 1e-8) -> None:
        if not eps > 0:
            raise ValueError(f"eps must be above 0, not {eps}")
        super().__init__(tables, {"lr": lr, "eps": eps})

    def _first_state(self) -> dict[str, Tensor]:
        rows, _ = self._tables._shapes_of_tables()
        sums = self._tables._weights()[0].new_zeros(sum(rows), dtype=torch.float32)
        return {**super()._first_state(), "sum": sums}


def _sparse_gradient(weights: list[Tensor]) -> LookupGradient | None:
    """Join the lookups that the weights' gradients hold."""
    holders: dict[LookupGradient, list[int]] = defaultdict(list)
    for number, weight in enumerate(weights):
        if isinstance(weight.grad, SparseGradient):
            for lookup in weight.grad.contents.lookups:
                holders[lookup].append(number)
    if not holders:
        return None
    if len(weights) == 1:
        return merged(list(holders))
    return merged([lookup.training_only(numbers) for lookup, numbers in holders.items()])


def _dense_gradients(module: TrainedTables) -> dict[Table, LookupGradient]:
    """Find the gradients that became dense, as they do when a loss reads the weights directly."""
    weights = module._weights()
    found = {}
    for table in tables_of(*module._shapes_of_tables()).each:
        is_flat = weights[0].dim() == 1
        gradient = weights[0 if is_flat else table.number].grad
        if isinstance(gradient, SparseGradient):
            gradient = gradient.contents.dense
        if gradient is not None:
            own = table.of([gradient]) if is_flat else gradient
            found[table] = from_dense(own.to_dense(), module.backend)
    return found


def _rule_for_one(table: Table, rule: Rule) -> Rule:
    if rule.momentum is None:
        return rule
    return replace(rule, momentum=rule.momentum.narrow(0, table.first_row, table.rows))


def _on_device_of(weight: Tensor, number: float | Tensor) -> Tensor:
    if isinstance(number, Tensor):
        return number.to(weight.device, torch.float32)
    return weight.new_full((), number, dtype=torch.float32)


def _refuse_captured_number(rate: float | Tensor, weight: Tensor) -> None:
    is_on_gpu = isinstance(rate, Tensor) and rate.is_cuda
    if weight.is_cuda and not is_on_gpu and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a CUDA graph would keep this learning rate for ever; give lr as a tensor on the GPU"
        )


def _shapes(state: dict[str, Tensor]) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in state.items()}
