"""The step of a problem's `ModelNew`. Its faults are its row's, and never stop the run."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from pt2bench.errors import InputError, Unsupported, located
from pt2bench.models import needs_cuda, problem
from pt2bench.problem_files import names_in, parsed, problem_in
from pt2bench.registry import import_file
from pt2bench.scenario import Observed, Step
from pt2bench.scenarios.compile_granularity import work
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.forward import inference


class BrokenCandidate(Exception):
    """The candidate cannot be imported, built or called."""


def step_of(case: Case) -> Step:
    file, _, name = str(case.candidate).rpartition(":")
    if parsed(file) and name not in names_in(file):  # One side of `ab` may predate it.
        raise Unsupported(f"{Path(file).name} does not define {name}")
    if needs_cuda.has_kernels_that_cannot_run(file):
        raise Unsupported(needs_cuda.ADVICE)
    try:
        infer = inference(case, _built(case, file, name))
    except (Exception, SystemExit) as error:
        raise _explained(error, file) from error

    def run(batch: Any) -> Any:
        try:
            return infer(batch)
        except torch.OutOfMemoryError:  # Other processes may be to blame.
            raise
        except Exception as error:
            raise _explained(error, file) from error

    return Observed(run, lambda output: {"output": output})


def _built(case: Case, file: str, name: str) -> nn.Module:
    of_the_problem = import_file(str(problem_in(case.model)))
    module = import_file(file)
    # KernelBench runs a candidate among the problem's globals, so it may use the sizes there.
    for key, value in vars(of_the_problem).items():
        if key != name:
            vars(module).setdefault(key, value)
    model = problem.built(getattr(module, name), of_the_problem)
    return work.placed(case, model)


def _explained(error: BaseException, file: str) -> BaseException:
    if isinstance(error, InputError) and error.__cause__:  # The import failed.
        error = error.__cause__
    cause = located(error, str(Path(file).resolve()))
    if needs_cuda.explains(error):
        return Unsupported(f"{needs_cuda.ADVICE} ({cause})")
    return BrokenCandidate(cause)
