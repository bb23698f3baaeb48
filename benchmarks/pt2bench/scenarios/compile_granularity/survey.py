"""Runs a model eagerly, to learn what plans can be made for it."""

import functools
import importlib.util
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench import answers, protocol
from pt2bench.environment import instructions, torch_private
from pt2bench.errors import InputError, first_lines
from pt2bench.models import loading, user_model
from pt2bench.models.calls import Calls
from pt2bench.models.facts import Facts
from pt2bench.models.plan_parts.inputs import _Inputs, _Tensor
from pt2bench.scenario import Observed
from pt2bench.scenarios.compile_granularity import call_shapes, subsets, work
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.forward import autocast
from pt2bench.scenarios.compile_granularity.state import State

LEAST_TIMED = 2
OPTIONAL_LIBRARIES = ("onnxscript", "onnxruntime", "openvino", "nncf", "torchao")


def survey(case: Case, request: protocol.Survey) -> Facts:
    model, given = loading.load(str(case.model))
    inputs = work.in_dtype(case, list(given))
    model = work.ready(case, model, inputs)
    outline = work.outline_of(case, model, user_model.find_blocks(model, case.block))
    called = _note_calls(model)
    optimizer_options: list[str] = []

    def look_at(optimizer: Any) -> Any:
        optimizer_options.extend(_unused_options(optimizer))
        return optimizer

    step = work.step_of(case, model, State(model, case), compile_optimizer=look_at)
    batch = work.batches_of(case, model, [inputs[len(inputs) // 2]])[0]
    output, has_state, step_seconds = _run_twice(step, batch)

    if case.timed_inputs is None:
        count = max(int(request.pass_seconds / step_seconds), LEAST_TIMED)
        count = min(count, request.most_timed or count)
        case = replace(case, timed_inputs=count if count < len(inputs) else None)
    timed = subsets.timed(case, inputs)
    if case.mode != "generate":  # There, one prompt calls all that any does.
        for one in timed:
            step(work.on_device(one))

    calls = None
    why_no_calls = None
    try:
        calls = _calls_for_serving(case, model, inputs, has_state)
    except call_shapes.CannotDescribe as reason:
        why_no_calls = str(reason)
    outline = replace(
        outline,
        uncalled=[path for path in outline.kinds if path not in called],
        # In `generate`, each token gives the model new shapes.
        shapes_recur=_shapes_recur(timed) and case.mode != "generate",
        calls=calls,
    )
    is_plain_call = calls is not None and case.mode != "generate" and not case.autocast
    return Facts(
        outline=outline,
        timed_inputs=case.timed_inputs,
        all_inputs=len(inputs),
        step_seconds=step_seconds,
        why_no_calls=why_no_calls,
        can_export=is_plain_call and torch_private.holds_only_tensors(output),
        is_float32=_is_float32(model) and not case.autocast,
        has_state=has_state,
        can_isolate=torch_private.can_isolate(),
        optimizer_options=optimizer_options,
        can_change_cache=case.mode == "generate" and _can_change_cache(model, inputs),
        libraries=[name for name in OPTIONAL_LIBRARIES if importlib.util.find_spec(name)],
        int8_instructions=instructions.present(instructions.INT8),
        bfloat16_instructions=instructions.present(instructions.BFLOAT16),
    )


def _note_calls(model: nn.Module) -> set[str]:
    """Return a set that gains the path of each module that is called."""
    called: set[str] = set()

    def noting(path: str, forward: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(forward)  # `generate` reads its signature.
        def noted(*args: Any, **kwargs: Any) -> Any:
            called.add(path)
            return forward(*args, **kwargs)

        return noted

    for path, module in model.named_modules():
        module.forward = noting(path, module.forward)  # A hook would miss `module.forward(x)`.
    return called


def _run_twice(step: Observed, batch: Any) -> tuple[Any, bool, float]:
    """Return the output, whether the step changes anything, and the second call's seconds."""
    first = answers.owned(answers.flatten(step.answer(step(work.on_device(batch)))))
    own = work.on_device(batch)
    began = time.perf_counter()
    result = step(own)
    seconds = time.perf_counter() - began
    answer = step.answer(result)
    has_state = _differ(first, answers.flatten(answer))
    changes_tensors = _differ(_arguments(batch), _arguments(own))
    return answer["output"], has_state or changes_tensors, seconds


def _arguments(batch: Any) -> dict[Any, Any]:
    """Return the tensors that are passed directly. A cache among the others is meant to change."""
    values = batch.values() if isinstance(batch, Mapping) else batch
    return answers.flatten([value for value in values if isinstance(value, Tensor)])


def _differ(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    if first.keys() != second.keys():
        return True
    return not all(answers.same(first[place], second[place]) for place in first)


def _calls_for_serving(
    case: Case, model: nn.Module, inputs: Sequence[Any], has_state: bool
) -> Calls:
    if case.mode == "train" or case.grad:
        raise call_shapes.CannotDescribe("the step takes gradients")
    if has_state:
        raise call_shapes.CannotDescribe("a call changes the model, its inputs or the next answer")
    calls = call_shapes.describe(case, model, inputs)
    tensors = {}
    for name, one in calls.tensors.items():
        dtype = getattr(torch, one.dtype.removeprefix("torch."))
        tensors[name] = _Tensor(one.shape, dtype, one.low, one.high)
    described = _Inputs(
        calls.names, calls.positional, tensors, calls.constants, calls.ranges, calls.device
    )
    try:
        with torch.no_grad(), autocast(case):
            described.call(getattr(model, calls.method), described.made_up(calls.typical()))
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = first_lines(error, 1)
        raise call_shapes.CannotDescribe(f"it refuses made-up inputs ({cause})") from error
    return calls


def _shapes_recur(inputs: Sequence[Any]) -> bool:
    shapes = Counter(tuple(tensor.shape for tensor in answers.tensors(one)) for one in inputs)
    return min(shapes.values()) > 1


def _is_float32(model: nn.Module) -> bool:
    dtypes = {one.dtype for one in model.parameters() if one.is_floating_point()}
    return dtypes == {torch.float32}


def _unused_options(optimizer: Any) -> list[str]:
    groups = optimizer.param_groups
    # State that is already there may lie where a fused step cannot use it.
    if optimizer.state or any(group.get("fused") for group in groups):
        return []
    options = [name for name in ("fused", "foreach") if name in optimizer.defaults]
    return [name for name in options if not any(group[name] for group in groups)]


def _can_change_cache(model: Any, inputs: Sequence[Any]) -> bool:
    own_choices = {"cache_implementation", "past_key_values", "generation_config", "use_cache"}
    if any(isinstance(one, Mapping) and one.keys() & own_choices for one in inputs):
        return False
    return model.generation_config.cache_implementation is None
