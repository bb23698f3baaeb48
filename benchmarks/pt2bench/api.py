"""The commands as Python calls.

They import what they need when called, because workers import this package under interpreters
that have only torch and numpy.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pt2bench.cases import CASE_PREFIX, as_text, with_shadowed
from pt2bench.errors import InputError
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
    precision: Any = None,
    budget: Any = None,
    profile: bool = False,
    resume: bool = False,
    **parameters: Any,
) -> pd.DataFrame:
    """Measure scenarios, given by name or file, store the run, and return its rows.

    `precision` is in percent and `budget` in seconds for each case, as in `bench run`.
    `parameters` are the scenarios' own, and a list sweeps. Bad input raises `InputError`.
    """
    from pt2bench.jobs.run import run_session
    from pt2bench.measure.plan import Request
    from pt2bench.results.frames import to_frame

    sources = [os.fspath(scenario) for scenario in scenarios]
    fields = field_names(sources)
    effort = {"precision": precision, "budget": budget}
    for name in effort.keys() & fields:  # A case's own comes first.
        parameters[name], effort[name] = effort[name], None
    for name, value in effort.items():
        if value is not None and f"race_{name}" in parameters:
            raise InputError(f"{name} and race_{name} mean the same here; give one of them")
    effort = {name: parameters.pop(f"race_{name}", value) for name, value in effort.items()}
    flags = {
        name if name in fields else name.removeprefix(CASE_PREFIX): _flag_value(value)
        for name, value in parameters.items()
        if value is not None
    }
    given = {"threads": threads, "timeout": timeout, "device": None if device == "cpu" else device}
    for name in fields & {name for name, value in given.items() if value is not None}:
        flags = with_shadowed(flags, name, given[name])
    request = Request(
        scenarios=sources,
        preset=preset,
        variants=[variants] if isinstance(variants, str) else list(variants),
        flags=flags,
        cases=[cases] if isinstance(cases, str) else list(cases),
        device=device,
        threads=threads,
        timeout=timeout,
        processes=processes,
        profile=profile,
        **effort,
    )
    any_run = resume and request.stored() == Request().stored()
    return to_frame([run_session(None if any_run else request, Path(results), resuming=resume)])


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
    from pt2bench.measure.plan import Request
    from pt2bench.results.frames import to_frame

    given = {"model": model, **parameters}
    request = Request(
        scenarios=[SCENARIO],
        preset=preset,
        variants=[variants] if isinstance(variants, str) else list(variants),
        flags={name: _flag_value(value) for name, value in given.items() if value is not None},
        device=device,
        threads=threads,
        timeout=timeout,
        processes=processes,
        precision=precision,
    )
    goal = Goal.of(preset, budget, steps, max_memory)
    return to_frame([tune_session(request, goal, Path(results), Path(emit) if emit else None).run])


def load_results(directory: str | os.PathLike[str] = "results") -> pd.DataFrame:
    """One line for each row of each run at or under `directory`, with its run's facts beside it."""
    from pt2bench.results.frames import to_frame
    from pt2bench.results.store import read_runs

    return to_frame(read_runs(Path(directory)))


def _flag_value(value: Any) -> str | list[str]:
    """As text, so that a stream's tuple is not stored as a list and resumed as a sweep."""
    return [as_text(item) for item in value] if isinstance(value, list) else as_text(value)
