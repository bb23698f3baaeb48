"""The model, its batches and its step, whatever is compiled."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench import answers
from pt2bench.environment import torch_private
from pt2bench.models import llama, loading, user_model
from pt2bench.models.outline import Outline
from pt2bench.scenario import Observed, current_device
from pt2bench.scenarios.compile_granularity import call_shapes, generation, subsets, training
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.forward import inference
from pt2bench.scenarios.compile_granularity.state import State
from pt2bench.scenarios.compile_granularity.user_loss import UserLoss

LEAST_BATCHES = 2


def stream(case: Case) -> Iterator[Any]:
    if case.model is None:
        return iter(in_dtype(case, list(_drawn(case))))
    model, given = loading.load(case.model)
    inputs = list(given)
    user_model.find_blocks(model, case.block)  # A mistyped --block stops the run here.
    if case.mode == "generate":
        model = ready(case, model, inputs)
    if case.at_ends_of_ranges:
        chosen = call_shapes.at_ends_of_ranges(case, model, in_dtype(case, inputs))
    else:
        chosen = in_dtype(case, subsets.timed(case, inputs))
    return iter(batches_of(case, model, chosen))


def batches_of(case: Case, model: nn.Module, inputs: list[Any]) -> list[Any]:
    if case.mode == "generate":
        return generation.batches(case, model, inputs)
    return inputs


def in_dtype(case: Case, batches: list[Any]) -> list[Any]:
    if case.dtype:
        for tensor in answers.tensors(batches):
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(getattr(torch, case.dtype))
    return batches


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
    if case.model:
        model, inputs = loading.load(case.model)
        return ready(case, model, inputs)
    return ready(case, llama.Llama(llama.SIZES[case.size], max(case.seq_lens), case.gqa), [])


def ready(case: Case, model: nn.Module, inputs: Iterable[Any]) -> nn.Module:
    """Return the model uncompiled, in the step's mode, and placed."""
    model = torch_private.uncompiled(model)
    if any(nn.parameter.is_lazy(tensor) for tensor in (*model.parameters(), *model.buffers())):
        user_model.initialise_lazy_layers(model, _without_targets(case, inputs))
    trains = case.mode == "train"
    keeps_its_mode = loading.keeps_its_mode(case.model) and not trains
    # A model that is already in the right mode keeps its parts' own, such as a frozen norm's.
    if model.training != trains and not keeps_its_mode:
        model.train(trains)
    return placed(case, model)


def placed(case: Case, model: nn.Module) -> nn.Module:
    """Return the model in the case's dtype, and on the run's device."""
    if case.dtype:
        model.to(getattr(torch, case.dtype))
    return model.to(current_device())


def on_device(batch: Any) -> Any:
    """Return a copy that a step may change."""
    own = copy.deepcopy(batch)
    for tensor in answers.tensors(own):
        tensor.data = tensor.data.to(current_device())
    return own


def _without_targets(case: Case, inputs: Iterable[Any]) -> Iterable[Any]:
    if not case.loss:
        return inputs
    loss = UserLoss(case)
    return [loss.split(given)[0] for given in inputs]


def outline_of(case: Case, model: nn.Module, blocks: list[nn.Module]) -> Outline:
    outline = user_model.outline_of(model, blocks)
    if case.mode == "generate":
        return generation.with_encoder(outline, model)
    return outline


def step_of(
    case: Case,
    model: Callable[..., Any],
    state: State,
    after_backward: Callable[[list[Tensor]], object] = lambda parameters: None,
    compile_optimizer: Callable[[Any], Any] = lambda optimizer: optimizer,
) -> Observed:
    """Build the step that a case asks for."""
    if case.mode == "train":
        return training.step_of(case, model, state, after_backward, compile_optimizer)
    if case.mode == "generate":
        return generation.step_of(case, model, state)
    return Observed(inference(case, model), lambda output: {"output": output, **state.changes()})
