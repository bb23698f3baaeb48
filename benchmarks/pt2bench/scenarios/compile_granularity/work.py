"""The model, its batches and its step, whatever is compiled."""

import contextlib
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
    for tensor in answers.tensors(batches) if case.dtype else ():
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(getattr(torch, str(case.dtype)))
    return iter(batches)


def _given(case: Case, factory: str) -> list[Any]:
    model, inputs = user_model.load(factory)
    user_model.find_blocks(model, case.block)  # A mistyped --block stops the run here.
    return inputs


def _drawn(case: Case) -> Iterator[Any]:
    shape = llama.SIZES[case.size]
    for length in (case.seq_lens * LEAST_BATCHES)[: max(LEAST_BATCHES, len(case.seq_lens))]:
        tokens = torch.randint(shape.vocabulary, (case.batch, length + 1))
        if case.mode == "decode":
            sizes = (case.batch, length, max(case.seq_lens) + 1)
            yield tokens[:, -1:].contiguous(), llama.drawn_caches(shape, case.gqa, *sizes)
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
    if model.training != (training := case.mode == "train"):
        model.train(training)
    return model.to(current_device())


class State:
    """A model's tensors, as they were before anything was compiled or sharded."""

    def __init__(self, model: nn.Module, case: Case) -> None:
        self.case = case
        # By owner, because FSDP and the model's own code may put other tensors in their place.
        self.places: dict[str, tuple[nn.Module, str]] = {}
        seen: set[int] = set()
        for path, module in model.named_modules():
            own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
            for name, value in (*own, *vars(module).items()):
                if isinstance(value, Tensor) and id(value) not in seen:
                    seen.add(id(value))
                    self.places[f"{path}.{name}".lstrip(".")] = (module, name)
        self.trained = [name for name, p in model.named_parameters() if p.requires_grad]
        self.buffers = [name for name, _ in model.named_buffers()]
        watched = self.places.keys() - self.buffers if case.optimizer or not case.fsdp else ()
        self.original = {name: self[name].detach().clone() for name in watched}

    def __getitem__(self, name: str) -> Any:
        return getattr(*self.places[name])

    def take_gradients(self) -> dict[str, Tensor | None]:
        """Leaves none behind, or the next step would add to them and its peak would miss them."""
        gradients = {}
        for name in self.trained:
            # Not by attribute, which would count as a use of a compiled module's weights.
            owner, own_name = self.places[name]
            parameter = torch_private.parameter_of(owner, own_name)
            gradients[name], parameter.grad = parameter.grad, None
        return gradients

    def changes(self) -> dict[str, Any]:
        """Every buffer; each update, which the weight's own size would hide; what else moved."""
        updated = self.trained if self.case.optimizer else []
        now = {name: _whole(self[name]) for name in sorted(self.original)}
        moved = {
            name: value
            for name, value in now.items()
            if name not in updated and not answers.same(value, self.original[name])
        }
        found = {
            "buffer": {name: self[name] for name in self.buffers} | moved,
            "update": {name: now[name].detach() - self.original[name] for name in updated},
        }
        return {key: part for key, part in found.items() if part}


def _whole(tensor: Any) -> Any:
    """Under FSDP, what is checked is the whole of each tensor."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def step_of(
    case: Case,
    model: Callable[..., Any],
    state: State,
    after_backward: Callable[[list[Tensor]], object] = lambda parameters: None,
    compile_optimizer: Callable[[Any], Any] = lambda optimizer: optimizer,
) -> Observed:
    def forward(batch: Any) -> Any:
        with _autocast(case):
            if isinstance(batch, Mapping):
                return model(**batch)
            return model(*batch) if case.model or case.mode == "decode" else model(batch[0])

    def answer(result: Any) -> dict[str, Any]:
        if case.mode != "train":
            return {"output": result, **state.changes()}
        gradients = {name: _whole(gradient) for name, gradient in result["gradient"].items()}
        return result | ({"gradient": gradients} if gradients else {}) | state.changes()

    if case.mode != "train":
        return Observed(
            torch.enable_grad()(forward) if case.grad else torch.no_grad()(forward), answer
        )
    parameters = [state[name] for name in state.trained]
    optimizer = compile_optimizer(_optimizer(case, parameters)) if case.optimizer else None
    scales = bool(optimizer) and case.autocast == "float16"
    scaler = torch.amp.GradScaler(
        current_device(), LOSS_SCALE, growth_interval=NEVER, enabled=scales
    )
    backward = _Backward(case, scaler.scale)

    def train(batch: Any) -> dict[str, Any]:
        backward(output := forward(batch), batch)
        after_backward(parameters)
        if optimizer:
            scaler.step(optimizer)
            scaler.update()
        return {"output": output, "gradient": state.take_gradients()}

    return Observed(train, answer, lambda _: {"loss": backward.source})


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
    def __init__(self, case: Case, scale: Callable[[Tensor], Tensor]) -> None:
        self.case = case
        self.scale = scale
        self.is_real = bool(case.optimizer or case.autocast)
        self.source = "cross-entropy"
        self.directions: dict[tuple[Any, ...], Tensor] = {}

    def __call__(self, output: Any, batch: Any) -> None:
        if not self.case.model:
            logits = output.flatten(0, 1).to(torch.promote_types(output.dtype, torch.float32))
            # Otherwise a sum, because the gradients of a mean would underflow in float16.
            reduction = "mean" if self.case.optimizer else "sum"
            self.scale(F.cross_entropy(logits, batch[1].flatten(), reduction=reduction)).backward()
        elif self.is_real and (loss := _own_loss(output)) is not None:
            self.source = "the model's own"
            self.scale(loss).backward()
        elif roots := _roots(output):
            self.source = "a fixed random gradient"
            torch.autograd.backward(roots, [self.scale(self._direction(root)) for root in roots])
        else:
            raise InputError(f"no output of {self.case.model} needs a gradient; use --mode infer")

    def _direction(self, output: Tensor) -> Tensor:
        """A plain sum would give zeros behind a normalisation."""
        key = (output.shape, output.dtype)
        if key not in self.directions:
            drawn = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
            # Of length 1 for an optimizer, or the weights would soon overflow.
            drawn /= drawn.norm() if self.case.optimizer else 1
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
        elif not part.is_nested and not (place and place[:-1] in jagged):
            roots[id(part)] = part
    return list(roots.values())


def _own_loss(output: Any) -> Tensor | None:
    """An item or attribute `loss`, or a scalar that is the output or comes first in it."""
    if isinstance(output, Mapping):
        loss = output.get("loss")
    elif (loss := getattr(output, "loss", None)) is None:
        loss = output[0] if isinstance(output, tuple | list) and output else output
    return loss if isinstance(loss, Tensor) and loss.requires_grad and loss.numel() == 1 else None
