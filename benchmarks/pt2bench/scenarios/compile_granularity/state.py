"""A model's weights, buffers and gradients, as the check sees them."""

from typing import Any

from torch import Tensor, nn

from pt2bench import answers
from pt2bench.environment import torch_private
from pt2bench.scenarios.compile_granularity.case import Case


class State:
    """A model's tensors, as they were before anything was compiled or sharded."""

    def __init__(self, model: nn.Module, case: Case) -> None:
        self.model = model
        self.case = case
        # Each tensor is found by its owner, because FSDP or the model itself may replace it.
        self.places: dict[str, tuple[nn.Module, str]] = {}
        seen: set[int] = set()
        for path, module in model.named_modules():
            own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
            for name, value in (*own, *vars(module).items()):
                if isinstance(value, Tensor) and id(value) not in seen:
                    seen.add(id(value))
                    self.places[f"{path}.{name}".lstrip(".")] = (module, name)
        self.parameters = [name for name, _ in model.named_parameters()]
        self.trained: list[str] = []
        self.buffers = [name for name, _ in model.named_buffers()]
        self.original: dict[str, Tensor] = {}
        if case.optimizer or not case.fsdp:
            for name in self.places.keys() - self.buffers:
                self.original[name] = answers.copy_for_checking(self[name])

    def __getitem__(self, name: str) -> Any:
        owner, own_name = self.places[name]
        return getattr(owner, own_name)

    def start_training(self) -> list[Tensor]:
        """Note which parameters take gradients from now on, and return them."""
        self.trained = [name for name in self.parameters if self[name].requires_grad]
        return [self[name] for name in self.trained]

    def take_gradients(self) -> dict[str, Tensor | None]:
        """Remove and return the gradients, so that the next step allocates its own."""
        gradients = {}
        for name in self.trained:
            # Not by attribute, which would count as a use of a compiled module's weights.
            owner, own_name = self.places[name]
            parameter = torch_private.parameter_of(owner, own_name)
            gradients[name] = parameter.grad
            parameter.grad = None
        return gradients

    def changes(self) -> dict[str, Any]:
        """Return the state to check: every buffer, any other tensor that changed, and the updates.

        An update is checked as a difference, because the weight's own size would hide it.
        """
        updated = self.trained if self.case.optimizer else []
        now = {name: whole(self[name]) for name in sorted(self.original)}
        buffers = {name: self[name] for name in self.buffers}
        for name, value in now.items():
            if name not in updated and not answers.same(value, self.original[name]):
                buffers[name] = value

        changes = {}
        if buffers:
            changes["buffer"] = buffers
        if updated:
            changes["update"] = {name: now[name].detach() - self.original[name] for name in updated}
        return changes


def whole(tensor: Any) -> Any:
    """Gather a tensor that FSDP has sharded, so that all of it is checked."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
