"""A model's step under a plan: one of the four named ones, or a file."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pt2bench import answers
from pt2bench.environment import torch_private
from pt2bench.errors import InputError, Unsupported, located
from pt2bench.models import user_model
from pt2bench.models.compile_plan import NO_BLOCKS, Regions
from pt2bench.models.outline import Outline
from pt2bench.models.plan_source import source_of
from pt2bench.registry import import_file
from pt2bench.scenario import Observed, Rounding, Step, current_device
from pt2bench.scenarios.compile_granularity import work
from pt2bench.scenarios.compile_granularity.case import (
    NAMED,
    Case,
    has_float64_reference,
    named_plan,
)

TOLERANCE = 1e-4

stream = work.stream


def tolerance(case: Case) -> float:
    asked = TOLERANCE if case.tolerance is None else case.tolerance
    return asked if has_float64_reference(case) or asked < TOLERANCE else Rounding(asked)


def reference(case: Case) -> Step:
    """Unsharded, and with each gradient averaged over the ranks."""
    model = work.model_of(case)
    model = model.double() if has_float64_reference(case) else model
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


def _checkpointed(forward: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: checkpoint(forward, *args, use_reentrant=False, **kwargs)


def _step_under(
    case: Case, plan_for: Callable[[Outline], Mapping[str, Any]], shows_blocks: bool = False
) -> Step:
    """`plan_for` gives the names that the plan's file defines."""
    model = work.model_of(case)
    state = work.State(model, case)
    blocks = user_model.find_blocks(model, case.block)
    if case.checkpoint:
        if not blocks:
            raise Unsupported(NO_BLOCKS)
        for block in dict.fromkeys(blocks):
            block.forward = _checkpointed(block.forward)
    defined = plan_for(user_model.outline_of(model, blocks))
    compiled = _calling(defined, "compile_model", model)
    if case.fsdp:
        _shard([*blocks, model])
    compile_optimizer = functools.partial(_calling, defined, "compile_optimizer")
    step = work.step_of(case, compiled, state, compile_optimizer=compile_optimizer)
    if not shows_blocks:
        return step
    chosen = {"blocks": dict(Counter(type(b).__name__.removeprefix("FSDP") for b in blocks))}
    return replace(step, figures=lambda answer: step.figures(answer) | chosen)


def _calling(defined: Mapping[str, Any], function: str, given: Any) -> Any:
    result = defined[function](given) if function in defined else given
    if result is None:
        raise InputError(f"the plan's {function} must return the {function.partition('_')[2]}")
    return result


def _named(case: Case, regions: Regions) -> Step:
    def plan_for(outline: Outline) -> dict[str, Any]:
        if case.isolate_recompiles and regions != Regions.NONE and not torch_private.can_isolate():
            raise Unsupported(
                "this torch cannot isolate recompiles. Mend: pip install 'torch>=2.13'"
            )
        defined: dict[str, Any] = {}
        exec(source_of(named_plan(case, regions), outline), defined)
        return defined

    return _step_under(case, plan_for, shows_blocks=regions == Regions.BLOCKS)


eager, per_linear, per_block, whole = (functools.partial(_named, regions=name) for name in NAMED)


def plan(case: Case) -> Step:
    defined = vars(import_file(str(case.plan)))
    if "compile_model" not in defined:
        raise InputError(f"{case.plan} must define compile_model(model)")
    return _step_under(case, lambda _: defined)


def _shard(modules: list[nn.Module]) -> None:
    """After compiling the parts, as torchtitan does, so that FSDP's hooks stay outside them."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(current_device(), (dist.get_world_size(),))
    for module in modules:
        fully_shard(module, mesh=mesh)
