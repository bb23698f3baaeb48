"""Makes a scenario of the entries of `pt2bench.compare`, and runs it."""

import hashlib
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pt2bench import registry
from pt2bench.errors import InputError, shortened
from pt2bench.jobs.live import inputs as live_inputs
from pt2bench.jobs.live.call import LiveCall, live_call
from pt2bench.live import scenarios
from pt2bench.live.pickler import Contents
from pt2bench.measure.request import Request

if TYPE_CHECKING:
    from pt2bench.results.store import Run

SOURCE = f"{registry.LIVE}compare"
LONGEST_DEFAULT_NAME = 60


def compare_session(
    entries: Mapping[str, Any],
    inputs: Any,
    name: str | None,
    options: Request,
    results: Path | None,
) -> "Run":
    """Measure the entries. Without `results`, the run's folder is deleted before it returns."""
    _validate(entries, name)
    calls = live_inputs.calls_in(inputs)
    with live_call(options) as call:
        _pack(call, entries, calls, name, is_stored=results is not None)
        call.send()

        from pt2bench.jobs.run import run_session

        request = replace(options, scenarios=[SOURCE])
        if results is not None:
            return run_session(request, results, live=call)
        with tempfile.TemporaryDirectory(dir=call.pool.scratch) as folder:
            return run_session(request, Path(folder), live=call)


def _validate(entries: Any, name: Any) -> None:
    if not isinstance(entries, Mapping):
        raise InputError(
            'compare takes a dict of names and functions, such as {"mine": f, "theirs": g}, '
            f"not a {type(entries).__name__}"
        )
    if not entries:
        raise InputError("compare was given no entries")
    for key, entry in entries.items():
        if not isinstance(key, str) or not key.strip():
            raise InputError(f"the name of an entry must be some text, not {key!r}")
        if not callable(entry):
            raise InputError(
                f"entry '{key}' is a {type(entry).__name__}, which cannot be called; pass the "
                "function itself, and its arguments in inputs="
            )
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise InputError(f"name= takes some text, not {name!r}")


def _pack(
    call: LiveCall, entries: Mapping[str, Any], calls: list[Any], name: str | None, is_stored: bool
) -> None:
    of_inputs = live_inputs.pack_inputs(call.packer, calls)
    shared = scenarios.parts_of(calls)
    packed: dict[str, Contents] = {}
    for key, entry in entries.items():
        packed[key] = call.packer.pack(f"entry {key}", f"entry '{key}'", entry, shared)
    if "eager" in packed and packed["eager"].backends:
        raise InputError(
            "entry 'eager' holds compiled code, and that name is kept for code that runs eagerly; "
            "give it another name, or pass the function or module as it was before compiling"
        )

    description = live_inputs.described(calls)
    if name is None:
        name = shortened(description, LONGEST_DEFAULT_NAME)
        if is_stored:  # Or a history would follow unrelated functions as one row.
            digests = "".join(one.digest() for one in (of_inputs, *packed.values()))
            name += f" #{hashlib.sha256(digests.encode()).hexdigest()[:8]}"
    case = scenarios.Case(description, _backend_to_warm_up(call.packer.contents.backends))
    scenario = scenarios.comparison(name, case)
    for key, contents in packed.items():
        add = scenario.variant if scenario.variants else scenario.baseline
        promise = {"compiled": True} if contents.backends else {}
        add(scenarios.EntryBuild(f"entry {key}", call.modes), name=key, **promise)
    call.packer.pack(SOURCE, "the comparison", scenario)
    registry.live_scenarios[SOURCE] = scenario


def _backend_to_warm_up(backends: set[str]) -> str:
    """Return the backend whose set-up covers these. Inductor's takes seconds."""
    if not backends or "inductor" in backends:
        return "inductor"
    return "eager" if backends == {"eager"} else "aot_eager"
