"""A model's step, with `torch.compile` around each Linear, each block, the whole, or nothing."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pt2bench import answers
from pt2bench.errors import InputError, Unsupported, located
from pt2bench.models import user_model
from pt2bench.scenario import Observed, Rounding, Step, current_device
from pt2bench.scenarios.compile_granularity import work
from pt2bench.scenarios.compile_granularity.case import Case

TOLERANCE = 1e-4

stream = work.stream


def _has_float64_reference(case: Case) -> bool:
    """Our own Llama in plain float32. Anything else may run no other way than it is."""
    plain = not (case.model or case.optimizer or case.autocast or case.mode == "decode")
    return plain and case.dtype == "float32"


def tolerance(case: Case) -> float:
    asked = TOLERANCE if case.tolerance is None else case.tolerance
    return asked if _has_float64_reference(case) or asked < TOLERANCE else Rounding(asked)


def reference(case: Case) -> Step:
    """Unsharded, and with each gradient averaged over the ranks."""
    model = work.model_of(case)
    model = model.double() if _has_float64_reference(case) else model
    hooks = [_average_gradients] if case.fsdp else []
    step = work.step_of(case, model, work.State(model, case), *hooks)

    def run(batch: Any) -> Any:
        try:
            return step.run(batch)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            if not case.model:
                raise
            cause = located(error, inspect.unwrap(type(model).forward).__code__.co_filename)
            takes_gradients = "require grad" in cause and case.mode != "train" and not case.grad
            mend = ". If it takes gradients in inference, add --grad" * takes_gradients
            raise InputError(f"{case.model} fails without compile: {cause}{mend}") from error

    def answer(result: Any) -> Any:
        found = step.answer(result)
        answers.require_a_number(answers.flatten(found["output"]).values())
        return found

    return Observed(run, answer)


def _average_gradients(parameters: list[Tensor]) -> None:
    for parameter in parameters:
        if parameter.grad is not None:
            dist.all_reduce(total := parameter.grad.contiguous())
            parameter.grad = total / dist.get_world_size()


def _compiler(case: Case) -> Callable[[Any], Any]:
    options: dict[str, Any] = {
        "backend": case.backend,
        "fullgraph": case.fullgraph,
        "dynamic": {"auto": None, "true": True, "false": False}[case.dynamic],
    }
    if case.compile_mode != "default":
        options["mode"] = case.compile_mode
    if case.isolate_recompiles:
        if "isolate_recompiles" not in inspect.signature(torch.compile).parameters:
            raise Unsupported(
                "this torch cannot isolate recompiles. Mend: pip install 'torch>=2.13'"
            )
        options["isolate_recompiles"] = True
    return functools.partial(torch.compile, **options)


def _checkpointed(forward: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: checkpoint(forward, *args, use_reentrant=False, **kwargs)


def _wrap_in_place(parts: list[nn.Module], wrap: Callable[[Any], Any]) -> None:
    """A wrapping module would hide each one's class, and how to iterate or index it."""
    for part in dict.fromkeys(parts):
        part.forward = wrap(part.forward)


def _step_at(case: Case, granularity: str) -> Step:
    model = work.model_of(case)
    state = work.State(model, case)
    blocks = user_model.find_blocks(model, case.block)
    if not blocks and (case.checkpoint or granularity == "per-block"):
        raise Unsupported("the model has no repeated blocks; name their class with --block")
    if case.checkpoint:
        _wrap_in_place(blocks, _checkpointed)
    if granularity == "per-linear":
        if not (linears := [part for part in model.modules() if user_model.is_linear(part)]):
            raise Unsupported("the model has no Linear")
        _wrap_in_place(linears, _compiler(case))
    if granularity == "per-block":
        _wrap_in_place(blocks, _compiler(case))
    if case.fsdp:
        _shard([*blocks, model])
    step = work.step_of(case, _compiler(case)(model) if granularity == "whole" else model, state)
    if granularity != "per-block":
        return step
    chosen = {"blocks": dict(Counter(type(b).__name__.removeprefix("FSDP") for b in blocks))}
    return replace(step, figures=lambda answer: step.figures(answer) | chosen)


eager, per_linear, per_block, whole = (
    functools.partial(_step_at, granularity=name)
    for name in ("eager", "per-linear", "per-block", "whole")
)


def _shard(modules: list[nn.Module]) -> None:
    """After compiling the parts, as torchtitan does, so that FSDP's hooks stay outside them."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(current_device(), (dist.get_world_size(),))
    for module in modules:
        fully_shard(module, mesh=mesh)
