"""Times a plan's start in a new interpreter, as a service would start it.

It imports nothing that would spare the plan an import, such as the compiler.
"""

import importlib
import json
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from pt2bench import answers
from pt2bench.cases import restore_case
from pt2bench.models import loading
from pt2bench.registry import import_file, load_scenario
from pt2bench.scenario import current_device
from pt2bench.scenarios.compile_granularity.case import Case, plan_compiles
from pt2bench.scenarios.compile_granularity.forward import autocast, forward

TORCH_PRIVATE = "pt2bench.environment.torch_private"
# The plan has passed the check already. This is only to notice a start that goes wrong.
ROUGHLY = 0.05


def main(fields: dict[str, Any], is_lossy: bool) -> dict[str, Any]:
    case = restore_case(load_scenario("compile-granularity"), fields)
    began = time.perf_counter()
    model, given = _built(case)
    built = time.perf_counter()

    if plan_compiles(case):  # The cached code was compiled with this setting.
        importlib.import_module(TORCH_PRIVATE).draw_random_numbers_as_eager_does()
    plan = import_file(str(case.plan))
    model = plan.compile_model(model)
    if hasattr(plan, "warm_up"):
        with autocast(case):
            plan.warm_up(model)
    first = _first_answer(case, model, given)
    answered = time.perf_counter()

    expected = _first_answer(case, *_built(case))
    is_right = first.keys() == expected.keys()
    if is_right and not is_lossy:
        is_right = all(_is_near(first[place], expected[place]) for place in expected)
    return {"start_s": answered - built, "model_s": built - began, "is_right": is_right}


def _built(case: Case) -> tuple[Any, Any]:
    torch.manual_seed(0)
    model, inputs = loading.load(str(case.model))
    given = next(iter(inputs))
    if "torch._dynamo" in sys.modules:  # Otherwise nothing can have been compiled.
        model = importlib.import_module(TORCH_PRIVATE).uncompiled(model)
    if model.training and not loading.keeps_its_mode(case.model):
        model.eval()
    dtype = getattr(torch, case.dtype) if case.dtype else None
    for tensor in answers.tensors(given):
        own_dtype = dtype if tensor.is_floating_point() else None
        tensor.data = tensor.data.to(current_device(), own_dtype)
    return model.to(current_device(), dtype), given


@torch.no_grad()
def _first_answer(case: Case, model: Any, given: Any) -> dict[Any, Any]:
    torch.manual_seed(0)
    if case.mode != "generate":
        return answers.flatten(forward(case, model, given))
    keywords = dict(given) if isinstance(given, Mapping) else {"inputs": given[0]}
    keywords.update(max_new_tokens=case.new_tokens or keywords.get("max_new_tokens", 2))
    keywords.update(return_dict_in_generate=True, output_logits=True, disable_compile=True)
    with autocast(case):
        return answers.flatten(model.generate(**keywords).logits[0])


def _is_near(got: Any, want: Any) -> bool:
    if not answers.is_inexact(want):
        return True
    want = want.nan_to_num(0, 0, 0)
    error = (got.nan_to_num(0, 0, 0) - want).abs().double().norm()
    return bool(error <= ROUGHLY * want.abs().double().norm())


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    torch.set_num_threads(request["threads"])
    Path(request["reply"]).write_text(json.dumps(main(request["fields"], request["is_lossy"])))
