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
from pt2bench.errors import InputError, Unsupported, first_lines, located
from pt2bench.models import needs_cuda, user_model
from pt2bench.models.compile_plan import NO_BLOCKS, Regions
from pt2bench.models.outline import Outline
from pt2bench.models.plan_source import source_of
from pt2bench.problem_files import problem_in
from pt2bench.registry import import_file
from pt2bench.scenario import Exported, Observed, Rounding, Step, current_device
from pt2bench.scenarios.compile_granularity import candidates, work
from pt2bench.scenarios.compile_granularity.blame import blame_layers
from pt2bench.scenarios.compile_granularity.case import Case, has_float64_reference, named_plan
from pt2bench.scenarios.compile_granularity.examples import measure_losses, record_examples
from pt2bench.scenarios.compile_granularity.forward import autocast
from pt2bench.scenarios.compile_granularity.state import State
from pt2bench.scenarios.compile_granularity.survey import survey
from pt2bench.scenarios.compile_granularity.user_loss import TARGET, BadLoss
from pt2bench.scenarios.compile_granularity.work import stream

TOLERANCE = 1e-4

__all__ = ["blame_layers", "measure_losses", "record_examples", "stream", "survey"]


def tolerance(case: Case) -> float:
    asked = TOLERANCE if case.tolerance is None else case.tolerance
    if has_float64_reference(case) or asked < TOLERANCE:
        return asked
    return Rounding(asked)


def reference(case: Case) -> Step:
    """Build the eager step, unsharded. Under FSDP, it averages each gradient over the ranks."""
    model = work.model_of(case)
    if has_float64_reference(case):
        model = model.double()
    state = State(model, case)
    if case.fsdp:
        step = work.step_of(case, model, state, after_backward=_average_gradients)
    else:
        step = work.step_of(case, model, state)

    def run(batch: Any) -> Any:
        try:
            return step.run(batch)
        except (InputError, MemoryError):
            raise
        except BadLoss as error:
            raise InputError(error) from error
        except Exception as error:
            if not case.model:
                raise
            if problem_in(case.model) and needs_cuda.explains(error):
                raise Unsupported(f"{needs_cuda.ADVICE} ({first_lines(error)})") from error
            raise InputError(_why_eager_fails(case, model, error)) from error

    def answer(result: Any) -> Any:
        found = step.answer(result)
        answers.require_a_number(answers.flatten(found["output"]).values())
        if "loss" in found and not found["loss"].isfinite():
            raise ArithmeticError(f"the loss is {found['loss'].item()}")
        return found

    return Observed(run, answer)


def reference_for_a_candidate(case: Case) -> Step:
    """Build the reference without its state, which a candidate is free to keep in any way."""
    step = Observed.of(reference(case))
    return replace(step, answer=lambda result: {"output": step.answer(result)["output"]})


def _why_eager_fails(case: Case, model: nn.Module, error: Exception) -> str:
    cause = located(error, inspect.unwrap(type(model).forward).__code__.co_filename)
    message = f"{case.model} fails without compile: {cause}"
    if "require grad" in cause and case.mode != "train" and not case.grad:
        message += ". If it takes gradients in inference, add --grad"
    if case.loss and isinstance(error, TypeError) and "argument" in cause:
        message += (
            f". If the loss takes a target, the model does not get an input's last item or its "
            f"key '{TARGET}'. Otherwise it gets all of the input"
        )
    return message


def _average_gradients(parameters: list[Tensor]) -> None:
    for parameter in parameters:
        if parameter.grad is not None:
            total = parameter.grad.contiguous()
            dist.all_reduce(total)
            parameter.grad = total / dist.get_world_size()


def _checkpointed(forward: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: checkpoint(forward, *args, use_reentrant=False, **kwargs)


def _step_under(
    case: Case, plan_for: Callable[[Outline], Mapping[str, Any]], shows_blocks: bool = False
) -> Observed:
    """Build the step under a plan. `plan_for` gives the names that the plan's file defines."""
    model = work.model_of(case)
    state = State(model, case)
    blocks = user_model.find_blocks(model, case.block)
    if case.checkpoint:
        if not blocks:
            raise Unsupported(NO_BLOCKS)
        for block in dict.fromkeys(blocks):
            block.forward = _checkpointed(block.forward)
    defined = plan_for(work.outline_of(case, model, blocks))
    compiled = _apply(defined, "compile_model", model)
    if case.fsdp:
        _shard([*blocks, model])
    if "warm_up" in defined and (case.batch_range or case.length_range):
        with autocast(case):
            defined["warm_up"](compiled)
    compile_optimizer = functools.partial(_apply, defined, "compile_optimizer")
    step = work.step_of(case, compiled, state, compile_optimizer=compile_optimizer)
    forward = vars(model).get("forward")
    if type(forward).__name__ == "_Exported":
        step = replace(step, exported=functools.partial(_state_of_exported, forward))
    if not shows_blocks:
        return step
    classes = Counter(type(block).__name__.removeprefix("FSDP") for block in blocks)
    chosen = {"blocks": dict(classes)}
    return replace(step, figures=lambda answer: step.figures(answer) | chosen)


def _state_of_exported(forward: Any) -> Exported:
    return Exported(forward.build_seconds, forward.eager_calls)


def _apply(defined: Mapping[str, Any], function: str, given: Any) -> Any:
    """Pass a model or an optimizer through the plan's function for it, if the plan has one."""
    if function not in defined:
        return given
    result = defined[function](given)
    if result is None:
        noun = function.removeprefix("compile_")
        raise InputError(f"the plan's {function} must return the {noun}")
    return result


def _named(case: Case, regions: Regions) -> Step:
    def plan_for(outline: Outline) -> dict[str, Any]:
        if case.isolate_recompiles and regions != Regions.NONE and not torch_private.can_isolate():
            raise Unsupported(
                "this torch cannot isolate recompiles. Fix: pip install 'torch>=2.13'"
            )
        defined: dict[str, Any] = {}
        exec(source_of(named_plan(case, regions), outline), defined)
        return defined

    return _step_under(case, plan_for, shows_blocks=regions == Regions.BLOCKS)


def eager(case: Case) -> Step:
    return _named(case, Regions.NONE)


def per_linear(case: Case) -> Step:
    return _named(case, Regions.LINEARS)


def per_block(case: Case) -> Step:
    return _named(case, Regions.BLOCKS)


def whole(case: Case) -> Step:
    return _named(case, Regions.WHOLE)


def plan(case: Case) -> Step:
    defined = vars(import_file(str(case.plan)))
    if "compile_model" not in defined:
        raise InputError(f"{case.plan} must define compile_model(model)")
    step = _step_under(case, lambda _: defined)
    if "QUALITY" not in defined:
        return step
    # It is lossy even if these few inputs do not show that.
    return replace(step, figures=lambda answer: step.figures(answer) | {"differs": True})


def candidate(case: Case) -> Step:
    return candidates.step_of(case)


def _shard(modules: list[nn.Module]) -> None:
    """Shard modules that are already compiled, as torchtitan does, so the hooks stay outside."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(current_device(), (dist.get_world_size(),))
    for module in modules:
        fully_shard(module, mesh=mesh)
