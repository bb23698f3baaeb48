"""Runs a model's forward as a program that was exported from it."""

import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._pytree

from pt2bench.models.plan_parts.files import _Files
from pt2bench.models.plan_parts.inputs import _Inputs
from pt2bench.models.plan_parts.settings import _Settings
from pt2bench.models.plan_parts.weights import _Weights


class _Flat(torch.nn.Module):
    """The model's own forward, from tensors to tensors."""

    def __init__(self, model: torch.nn.Module, eager: Any, inputs: _Inputs) -> None:
        super().__init__()
        self.model = model
        self.eager = eager
        self.inputs = inputs
        self.training = False

    def output(self, *tensors: torch.Tensor) -> Any:
        given = dict(zip(self.inputs.tensors, tensors, strict=True))
        return self.inputs.call(self.eager, given | self.inputs.constants)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        leaves = torch.utils._pytree.tree_leaves(self.output(*tensors))
        return tuple(leaf for leaf in leaves if leaf is not None)


class _Exported:
    """A model's forward. A call that the exported program was not checked for runs eagerly."""

    def __init__(
        self,
        model: torch.nn.Module,
        inputs: _Inputs,
        typical: dict[str, int],
        load: Callable[["_Exported"], Any],
    ) -> None:
        self.eager = getattr(model.forward, "eager", model.forward)
        self.__wrapped__ = self.eager
        self.model = model
        self.flat = _Flat(model, self.eager, inputs)
        self.inputs = inputs
        self.typical = typical
        self.load = load
        self.weights = _Weights(model, on_change=lambda: None)
        self.lock = threading.Lock()
        self.run: Any = None
        self.settings: _Settings | None = None
        self.build_seconds: float | None = None
        self.eager_calls = 0

    def __reduce__(self) -> Any:
        # A copied or saved model runs eagerly, and so on its own weights.
        return self.eager.__reduce__()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self.inputs.by_name(args, kwargs)
        # While it exports, the model's weights are stand-ins, which no other thread may see.
        with self.lock:
            is_served = given is not None and self.serves(given)
            if is_served and self.run is None:
                self.start()
        if given is None or not is_served:
            self.eager_calls += 1
            return self.eager(*args, **kwargs)
        tensors = iter(
            self.run([given[name].detach().contiguous() for name in self.inputs.tensors])
        )
        leaves = [None if is_none else next(tensors) for is_none in self.nones]
        return torch.utils._pytree.tree_unflatten(leaves, self.structure)

    def serves(self, given: dict[str, Any]) -> bool:
        if self.run is not None:
            self.weights.may_freeze()  # This notices a change, or training.
        if self.weights.may_change:
            warnings.warn(
                "the model runs eagerly, because its weights may have changed since the plan was "
                "built, or it was called with gradients on. Call compile_model again, on weights "
                "that were loaded outside inference mode",
                stacklevel=1,
            )
            return False
        if torch.is_grad_enabled() or self.model.training:
            return False
        if torch.is_autocast_enabled(self.inputs.device):
            return False
        if self.settings is not None and self.settings.differ():
            return False
        return self.inputs.are_met_by(given)

    def start(self) -> None:
        began = time.perf_counter()
        small = {name: min(max(low, 8), high) for name, (low, high) in self.inputs.ranges.items()}
        with torch.inference_mode(False), torch.no_grad():
            output = self.flat.output(*self.example(small))
            leaves, self.structure = torch.utils._pytree.tree_flatten(output)
            self.nones = [leaf is None for leaf in leaves]
            answer = [leaf.cpu() for leaf in leaves if leaf is not None]
            shapes = {name: (one.shape, one.dtype) for name, one in self.inputs.tensors.items()}
            described = repr([shapes, self.inputs.constants, self.inputs.ranges])
            self.files = _Files(self.model, described, answer)
            self.run = self.load(self)
        # The weights that count are those that it has now.
        self.weights = _Weights(self.model, on_change=lambda: None)
        self.weights.may_freeze()
        self.settings = _Settings(self.model)
        if self.files.has_built:
            self.build_seconds = time.perf_counter() - began

    def example(self, sizes: dict[str, int]) -> tuple[torch.Tensor, ...]:
        given = self.inputs.made_up(sizes)
        return tuple(given[name] for name in self.inputs.tensors)

    def export(self) -> Any:
        """Export the model. This fails if its code takes another path anywhere in the ranges."""
        dims = {}
        for name, (low, high) in self.inputs.ranges.items():
            dims[name] = torch.export.Dim(name, min=low, max=high)
        dynamic = []
        for described in self.inputs.tensors.values():
            sizes = enumerate(described.shape)
            dynamic.append({dim: dims[size] for dim, size in sizes if size in dims})
        example = self.example(self.typical)
        return torch.export.export(self.flat, example, dynamic_shapes=(tuple(dynamic),))
