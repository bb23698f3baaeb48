"""The commands as Python calls.

They import what they need when called, because workers import this package under interpreters
that have only torch and numpy.
"""

from __future__ import annotations

import contextlib
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pt2bench.cases import CASE_PREFIX, as_text, with_option_of_same_name
from pt2bench.errors import InputError
from pt2bench.registry import field_names
from pt2bench.scenario import Scenario

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from pt2bench.jobs.live.call import LiveCall
    from pt2bench.measure.request import Request
    from pt2bench.report.comparison import Comparison

MODELS_SCENARIO = "compile-granularity"


def compare(
    entries: Mapping[str, Callable[..., Any]],
    inputs: Any = (),
    *,
    name: str | None = None,
    results: str | os.PathLike[str] | None = None,
    tolerance: float | None = None,
    preset: str = "quick",
    device: str = "cpu",
    threads: int | None = None,
    timeout: float | None = None,
    processes: int | None = None,
    precision: float | None = None,
    budget: float | None = None,
    explain: bool = False,
    profile: bool = False,
) -> Comparison:
    """Check that some functions or modules agree, and find out which is the fastest.

    The first entry is the baseline, and gives the right answers. `inputs` is a list of calls, each
    a tuple of arguments or a dict of keywords. Copies run in other processes, so the caller's
    objects stay as they are. Nothing is stored unless `results` is given; then `name` names the
    case, so that a history can follow it. The other options are those of `run`.
    """
    from pt2bench.jobs.live.call import callers_threads
    from pt2bench.jobs.live.compare import compare_session
    from pt2bench.measure.request import Request

    if profile and results is None:
        raise InputError("profile=True stores its traces with the run, so it needs results=")
    options = Request(
        preset=preset,
        flags={} if tolerance is None else {"tolerance": as_text(tolerance)},
        device=device,
        threads=callers_threads() if threads is None else threads,
        timeout=timeout,
        processes=processes,
        explain=explain,
        profile=profile,
        precision=precision,
        budget=budget,
    )
    folder = None if results is None else Path(results)
    stored = compare_session(entries, inputs, name, options, folder)

    from pt2bench.report.comparison import Comparison

    return Comparison(stored)


def run(
    *scenarios: str | os.PathLike[str] | Scenario[Any],
    preset: str = "quick",
    variants: Sequence[str] = (),
    cases: Sequence[str] = (),
    results: str | os.PathLike[str] = "results",
    device: str = "cpu",
    threads: int | None = None,
    timeout: float | None = None,
    processes: int | None = None,
    precision: float | None = None,
    budget: float | None = None,
    explain: bool = False,
    profile: bool = False,
    resume: bool = False,
    **parameters: Any,
) -> pd.DataFrame:
    """Measure scenarios, given by name, file or object, store the run, and return its rows.

    `precision` is in percent and `budget` in seconds for each case, as in `bench run`.
    `parameters` are the scenarios' own, and a list sweeps. One that is named like an option is
    given as `case_NAME`. `model` may be an `nn.Module`, with its `inputs`, and then `loss` and
    `optimizer` may be objects too. Bad input raises `InputError`.
    """
    from pt2bench.measure.request import Request

    request = Request(
        preset=preset,
        variants=_names(variants),
        cases=_names(cases),
        device=device,
        threads=threads,
        timeout=timeout,
        processes=processes,
        explain=explain,
        profile=profile,
        precision=precision,
        budget=budget,
    )
    if resume and _has_live_objects(scenarios, parameters):
        raise InputError("a run of live objects cannot be resumed, because they are not stored")
    with _sent(request, scenarios, parameters) as (sent, texts, live):
        from pt2bench.jobs.run import run_session
        from pt2bench.results.frames import to_frame

        request = replace(sent, flags=_flags(sent, texts, given_threads=threads))
        resumes_any_run = resume and request.stored() == Request().stored()
        stored = run_session(
            None if resumes_any_run else request, Path(results), resuming=resume, live=live
        )
    return to_frame([stored])


def _flags(
    request: Request, parameters: Mapping[str, Any], given_threads: int | None
) -> dict[str, Any]:
    """Return the flags that set the fields of the cases."""
    fields = field_names(request.scenarios)
    flags = dict(request.flags)  # A KernelBench problem among the scenarios has set `model`.
    if "model" in flags and parameters.get("model") is not None:
        raise InputError("a KernelBench problem is a model already, so leave out model=")
    for keyword, value in parameters.items():
        if value is not None:
            name = keyword if keyword in fields else keyword.removeprefix(CASE_PREFIX)
            flags[name] = _flag_value(value)
    options = {
        "device": None if request.device == "cpu" else request.device,
        "threads": given_threads,
        "timeout": request.timeout,
        "processes": request.processes,
        "precision": request.precision,
        "budget": request.budget,
    }
    for name, value in options.items():
        if name in fields and value is not None:
            flags = with_option_of_same_name(flags, name, value)
    return flags


def tune(
    model: str | nn.Module,
    inputs: Any = None,
    *,
    budget: float | None = None,
    steps: int | None = None,
    max_memory: int | str | None = None,
    batch_range: tuple[int, int] | str | None = None,
    length_range: tuple[int, int] | str | None = None,
    quick_start: bool = False,
    emit: str | os.PathLike[str] | None = None,
    preset: str = "quick",
    variants: Sequence[str] = (),
    results: str | os.PathLike[str] = "results",
    device: str = "cpu",
    threads: int | None = None,
    timeout: float | None = None,
    processes: int | None = None,
    precision: float | None = None,
    **parameters: Any,
) -> pd.DataFrame:
    """Find the best way to compile `model`, as `bench tune` does.

    `model` is `FILE.py:FACTORY`, or an `nn.Module` with its `inputs`.
    It stores and returns a row for each plan. One has `chosen` true in its `extra`, and its code
    in `plan_source`. `parameters` are those of `compile-granularity`, such as `optimizer`,
    `quality` and `max_loss`.
    """
    from pt2bench.jobs.tune.goal import Goal
    from pt2bench.measure.request import Request

    request = Request(
        preset=preset,
        variants=_names(variants),
        device=device,
        threads=threads,
        timeout=timeout,
        processes=processes,
        precision=precision,
    )
    goal = Goal.of(preset, budget, steps, max_memory, batch_range, length_range, quick_start)
    plan_file = Path(emit) if emit else None
    given = {"model": model, "inputs": inputs, **parameters}
    with _sent(request, [MODELS_SCENARIO], given) as (sent, texts, live):
        from pt2bench.jobs.tune.session import tune_session
        from pt2bench.results.frames import to_frame

        flags = {name: _flag_value(value) for name, value in texts.items() if value is not None}
        tuned = tune_session(replace(sent, flags=flags), goal, Path(results), plan_file, live)
    return to_frame([tuned.run])


def load_results(directory: str | os.PathLike[str] = "results") -> pd.DataFrame:
    """Return each row of each run at or under `directory`, with its run's facts beside it."""
    from pt2bench.results.frames import to_frame
    from pt2bench.results.store import read_runs

    return to_frame(read_runs(Path(directory)))


def _is_live(value: Any) -> bool:
    """Return whether the value is an object, and not what a flag could give."""
    if isinstance(value, list | tuple):
        return any(map(_is_live, value))
    return not (value is None or isinstance(value, str | os.PathLike | numbers.Number))


def _has_live_objects(scenarios: Sequence[Any], parameters: Mapping[str, Any]) -> bool:
    return _is_live(parameters.get("model")) or any(isinstance(one, Scenario) for one in scenarios)


@contextlib.contextmanager
def _sent(
    request: Request, scenarios: Sequence[Any], parameters: dict[str, Any]
) -> Iterator[tuple[Request, dict[str, Any], LiveCall | None]]:
    """Send any live objects to the workers, and yield the arguments with text in their place."""
    for one in scenarios:
        if not isinstance(one, str | os.PathLike | Scenario):
            raise InputError(
                f"run takes scenarios, not a {type(one).__name__}; pass a module as model=, or "
                "functions to pt2bench.compare"
            )
    has_live_model = _is_live(parameters.get("model"))
    for name in ("inputs", "loss", "optimizer", "quality"):
        if _is_live(parameters.get(name)) and not has_live_model:
            raise InputError(f"{name}= may be an object only if model= is an nn.Module")
    if not _has_live_objects(scenarios, parameters):
        yield replace(request, scenarios=[os.fspath(one) for one in scenarios]), parameters, None
        return

    from pt2bench.jobs.live.arguments import pack_model, pack_scenario
    from pt2bench.jobs.live.call import callers_threads, live_call

    if request.threads is None:
        request = replace(request, threads=callers_threads())
    with live_call(request) as call:
        sources = []
        for one in scenarios or [MODELS_SCENARIO]:
            sources.append(
                pack_scenario(call, one) if isinstance(one, Scenario) else os.fspath(one)
            )
        if has_live_model:
            parameters = pack_model(call, parameters)
        call.send()
        yield replace(request, scenarios=sources), parameters, call


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _flag_value(value: Any) -> str | list[str]:
    """Return the value as text, so that a stream's tuple is not stored and resumed as a sweep."""
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return as_text(value)
