"""The commands as Python calls.

They import what they need when called, because workers import this package under interpreters
that have only torch and numpy.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pt2bench.cases import CASE_PREFIX, as_text, with_option_of_same_name
from pt2bench.registry import field_names

if TYPE_CHECKING:
    import pandas as pd


def run(
    *scenarios: str | os.PathLike[str],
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
    profile: bool = False,
    resume: bool = False,
    **parameters: Any,
) -> pd.DataFrame:
    """Measure scenarios, given by name or file, store the run, and return its rows.

    `precision` is in percent and `budget` in seconds for each case, as in `bench run`.
    `parameters` are the scenarios' own, and a list sweeps. One that is named like an option is
    given as `case_NAME`. Bad input raises `InputError`.
    """
    from pt2bench.jobs.run import run_session
    from pt2bench.measure.request import Request
    from pt2bench.results.frames import to_frame

    sources = [os.fspath(scenario) for scenario in scenarios]
    fields = field_names(sources)
    flags: dict[str, Any] = {}
    for keyword, value in parameters.items():
        if value is not None:
            name = keyword if keyword in fields else keyword.removeprefix(CASE_PREFIX)
            flags[name] = _flag_value(value)
    options = {
        "device": None if device == "cpu" else device,
        "threads": threads,
        "timeout": timeout,
        "processes": processes,
        "precision": precision,
        "budget": budget,
    }
    for name, value in options.items():
        if name in fields and value is not None:
            flags = with_option_of_same_name(flags, name, value)
    request = Request(
        scenarios=sources,
        preset=preset,
        variants=_names(variants),
        flags=flags,
        cases=_names(cases),
        device=device,
        threads=threads,
        timeout=timeout,
        processes=processes,
        profile=profile,
        precision=precision,
        budget=budget,
    )
    resumes_any_run = resume and request.stored() == Request().stored()
    stored = run_session(None if resumes_any_run else request, Path(results), resuming=resume)
    return to_frame([stored])


def tune(
    model: str,
    *,
    budget: float | None = None,
    steps: int | None = None,
    max_memory: int | str | None = None,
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
    """Find the best way to compile `model`, given as `FILE.py:FACTORY`, as `bench tune` does.

    It stores and returns a row for each plan. One has `chosen` true in its `extra`, and its code
    in `plan_source`. `parameters` are those of `compile-granularity`, such as `optimizer`.
    """
    from pt2bench.jobs.tune.goal import Goal
    from pt2bench.jobs.tune.session import SCENARIO, tune_session
    from pt2bench.measure.request import Request
    from pt2bench.results.frames import to_frame

    given = {"model": model, **parameters}
    request = Request(
        scenarios=[SCENARIO],
        preset=preset,
        variants=_names(variants),
        flags={name: _flag_value(value) for name, value in given.items() if value is not None},
        device=device,
        threads=threads,
        timeout=timeout,
        processes=processes,
        precision=precision,
    )
    goal = Goal.of(preset, budget, steps, max_memory)
    plan_file = Path(emit) if emit else None
    tuned = tune_session(request, goal, Path(results), plan_file)
    return to_frame([tuned.run])


def load_results(directory: str | os.PathLike[str] = "results") -> pd.DataFrame:
    """Return each row of each run at or under `directory`, with its run's facts beside it."""
    from pt2bench.results.frames import to_frame
    from pt2bench.results.store import read_runs

    return to_frame(read_runs(Path(directory)))


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _flag_value(value: Any) -> str | list[str]:
    """Return the value as text, so that a stream's tuple is not stored and resumed as a sweep."""
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return as_text(value)
