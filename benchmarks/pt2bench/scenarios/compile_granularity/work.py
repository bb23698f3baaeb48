"""The model, its batches and its step, whatever is compiled."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pt2bench import answers
from pt2bench.environment import torch_private
from pt2bench.errors import InputError
from pt2bench.models import llama, user_model
from pt2bench.scenario import Observed, current_device
from pt2bench.scenarios.compile_granularity.case import Case

LEAST_BATCHES = 2
LEARNING_RATE = 1e-3
# Low enough never to overflow: a skipped update would be a shorter step.
LOSS_SCALE = 64.0
NEVER = 10**9


def stream(case: Case) -> Iterator[Any]:
    batches = list(_drawn(case)) if case.model is None else _given(case, case.model)
    if case.dtype:
        for tensor in answers.tensors(batches):
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(getattr(torch, case.dtype))
    return iter(batches)


def _given(case: Case, factory: str) -> list[Any]:
    model, inputs = user_model.load(factory)
    user_model.find_blocks(model, case.block)  # A mistyped --block stops the run here.
    return inputs


def _drawn(case: Case) -> Iterator[Any]:
    shape = llama.SIZES[case.size]
    count = max(LEAST_BATCHES, len(case.seq_lens))
    for length in itertools.islice(itertools.cycle(case.seq_lens), count):
        tokens = torch.randint(shape.vocabulary, (case.batch, length + 1))
        if case.mode == "decode":
            caches = llama.drawn_caches(
                shape,
                grouped=case.gqa,
                batch=case.batch,
                filled=length,
                capacity=max(case.seq_lens) + 1,
            )
            yield tokens[:, -1:].contiguous(), caches
        else:
            yield tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def model_of(case: Case) -> nn.Module:
    model: nn.Module
    if case.model:
        model, inputs = user_model.load(case.model)
        model = torch_private.uncompiled(model)
        user_model.initialise_lazy_layers(model, inputs)
    else:
        model = llama.Llama(llama.SIZES[case.size], max(case.seq_lens), case.gqa)
    if case.dtype:
        model.to(getattr(torch, case.dtype))
    # A model that is already in the right mode keeps its parts' own, such as a frozen norm's.
    training = case.mode == "train"
    if model.training != training:
        model.train(training)
    return model.to(current_device())


class State:
    """A model's tensors, as they were before anything was compiled or sharded."""

    def __init__(self, model: nn.Module, case: Case) -> None:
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
        self.trained = [
            name for name, parameter in model.named_parameters() if parameter.requires_grad
        ]
        self.buffers = [name for name, _ in model.named_buffers()]
        self.original: dict[str, Tensor] = {}
        if case.optimizer or not case.fsdp:
            for name in self.places.keys() - self.buffers:
                self.original[name] = self[name].detach().clone()

    def __getitem__(self, name: str) -> Any:
        owner, own_name = self.places[name]
        return getattr(owner, own_name)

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
        now = {name: _whole(self[name]) for name in sorted(self.original)}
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


def _whole(tensor: Any) -> Any:
    """Gather a tensor that FSDP has sharded, so that all of it is checked."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def step_of(
    case: Case,
    model: Callable[..., Any],
    state: State,
    after_backward: Callable[[list[Tensor]], object] = lambda parameters: None,
    compile_optimizer: Callable[[Any], Any] = lambda optimizer: optimizer,
) -> Observed:
    """Build the step of inference or training that a case asks for."""

    def forward(batch: Any) -> Any:
        with _autocast(case):
            if isinstance(batch, Mapping):
                return model(**batch)
            if case.model or case.mode == "decode":
                return model(*batch)
            return model(batch[0])  # The Llama's tokens, without their labels.

    if case.mode != "train":
        grad_mode = torch.enable_grad() if case.grad else torch.no_grad()
        return Observed(grad_mode(forward), lambda output: {"output": output, **state.changes()})

    parameters = [state[name] for name in state.trained]
    optimizer = compile_optimizer(_optimizer(case, parameters)) if case.optimizer else None
    scaler = torch.amp.GradScaler(
        current_device(),
        init_scale=LOSS_SCALE,
        growth_interval=NEVER,
        enabled=bool(optimizer) and case.autocast == "float16",
    )
    backward = _Backward(case, scaler.scale)

    def train(batch: Any) -> dict[str, Any]:
        output = forward(batch)
        backward(output, batch)
        after_backward(parameters)
        if optimizer:
            scaler.step(optimizer)
            scaler.update()
        return {"output": output, "gradient": state.take_gradients()}

    def answer(result: dict[str, Any]) -> dict[str, Any]:
        gradients = {name: _whole(gradient) for name, gradient in result["gradient"].items()}
        return {"output": result["output"], "gradient": gradients, **state.changes()}

    return Observed(train, answer, figures=lambda _: {"loss": backward.source})


def _autocast(case: Case) -> contextlib.AbstractContextManager[Any]:
    if case.autocast is None:
        return contextlib.nullcontext()
    return torch.autocast(current_device(), getattr(torch, case.autocast))


def _optimizer(case: Case, parameters: list[Tensor]) -> torch.optim.Optimizer:
    if not parameters:
        raise InputError(f"{case.model} has no parameter to train; leave out --optimizer")
    kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[str(case.optimizer)]
    return kind(parameters, lr=LEARNING_RATE)


class _Backward:
    """Runs backward from a loss, or else from a fixed gradient. `source` says which."""

    def __init__(self, case: Case, scale: Callable[[Tensor], Tensor]) -> None:
        self.case = case
        self.scale = scale
        self.prefers_own_loss = bool(case.optimizer or case.autocast)
        self.source = "cross-entropy"
        self.directions: dict[tuple[Any, ...], Tensor] = {}

    def __call__(self, output: Any, batch: Any) -> None:
        if not self.case.model:
            logits = output.flatten(0, 1).to(torch.promote_types(output.dtype, torch.float32))
            # Otherwise a sum, because the gradients of a mean would underflow in float16.
            reduction = "mean" if self.case.optimizer else "sum"
            self.scale(F.cross_entropy(logits, batch[1].flatten(), reduction=reduction)).backward()
            return

        loss = _own_loss(output) if self.prefers_own_loss else None
        if loss is not None:
            self.source = "the model's own"
            self.scale(loss).backward()
            return

        roots = _roots(output)
        if not roots:
            raise InputError(f"no output of {self.case.model} needs a gradient; use --mode infer")
        self.source = "a fixed random gradient"
        torch.autograd.backward(roots, [self.scale(self._direction(root)) for root in roots])

    def _direction(self, output: Tensor) -> Tensor:
        """Return a fixed random gradient. That of a sum would be zero behind a normalisation."""
        key = (output.shape, output.dtype)
        if key not in self.directions:
            drawn = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
            if self.case.optimizer:
                drawn /= drawn.norm()  # Or the weights would soon overflow.
            self.directions[key] = drawn.to(output) if output.dim() else torch.ones_like(output)
        return self.directions[key]


def _roots(output: Any) -> list[Tensor]:
    """Return the dense tensors that backward starts from. A jagged one gives its values."""
    roots: dict[int, Tensor] = {}
    jagged: list[answers.Place] = []
    for place, part, _ in answers.walk(output):
        if not (isinstance(part, Tensor) and part.requires_grad):
            continue
        if part.layout == torch.jagged:
            jagged.append(place)
            roots[id(part)] = part.values()
            continue
        belongs_to_a_jagged_tensor = bool(place) and place[:-1] in jagged
        if not part.is_nested and not belongs_to_a_jagged_tensor:
            roots[id(part)] = part
    return list(roots.values())


def _own_loss(output: Any) -> Tensor | None:
    """Find an item or attribute `loss`, or a scalar that is the output or comes first in it."""
    if isinstance(output, Mapping):
        loss = output.get("loss")
    elif getattr(output, "loss", None) is not None:
        loss = output.loss
    elif isinstance(output, tuple | list) and output:
        loss = output[0]
    else:
        loss = output
    if isinstance(loss, Tensor) and loss.requires_grad and loss.numel() == 1:
        return loss
    return None
