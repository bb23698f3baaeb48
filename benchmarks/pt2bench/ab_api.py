"""`bench ab` as a Python call.

It turns its arguments into the command's words, so that the two accept and refuse the same things.
It imports the command only when called, because workers import this package without click.
"""

from __future__ import annotations

import contextlib
import numbers
import os
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pt2bench.cases import as_flag, as_text
from pt2bench.errors import InputError
from pt2bench.registry import USER_MODULE
from pt2bench.scenario import Scenario

if TYPE_CHECKING:
    from pt2bench.report.ab_result import AbResult

NOT_ACROSS_COMMITS = "cannot be compared across commits, since each side must load its own version"


def ab(
    *scenarios: str | os.PathLike[str],
    base: str | os.PathLike[str],
    head: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    variants: str | Sequence[str] = (),
    cases: str | Sequence[str] = (),
    device: str | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    threshold: float | None = None,
    budget: float | None = None,
    compile_time: bool = False,
    build: str | None = None,
    strict: bool = False,
    summary: str | os.PathLike[str] | None = None,
    results: str | os.PathLike[str] | None = "results",
    verbose: bool = False,
    **parameters: Any,
) -> AbResult:
    """Compare two git refs, folders or interpreters, as `bench ab` does, and store the result.

    The result has `verdicts`, a DataFrame, and `passed`. It prints as the command does.
    `threshold` is in percent and `budget` in seconds for each row. None means the command's
    default, but `results=None` stores nothing. `parameters` are the command's other flags, such as
    `model="FILE.py:FACTORY"`, and a list sweeps. Bad input raises `InputError`.
    """
    from pt2bench.cli import ab as command
    from pt2bench.cli.parsing import parsed

    words = [_scenario_word(scenario) for scenario in scenarios]
    options = {
        "base": _side_name(base),
        "head": _side_name(head),
        "preset": preset,
        "device": device,
        "threads": threads,
        "timeout": timeout,
        "threshold": threshold,
        "budget": budget,
        "build": build,
        "summary": summary,
        "results": results,
        **parameters,
    }
    for name, value in options.items():
        if value is not None:
            words.append(f"{as_flag(name)}={_flag_value(name, value)}")
    words += _repeated("variant", variants)
    words += _repeated("case", cases)
    switches = {
        "--compile-time": compile_time,
        "--strict": strict,
        "--verbose": verbose,
        "--no-store": results is None,
    }
    words += [flag for flag, is_on in switches.items() if is_on]

    with _importing_files_afresh(), parsed(command.ab, words, name="bench ab") as context:
        arguments = dict(context.params)
        summary_files = arguments.pop("summary_files")
        result = command.compare_two_sides(**arguments)
    command.write_summary(result, summary_files)
    return result


def _scenario_word(scenario: object) -> str:
    if isinstance(scenario, str | os.PathLike):
        word = os.fspath(scenario)
        if word.startswith("-"):
            raise InputError(f"'{word}' is not a scenario; give an option as a keyword")
        return word
    if isinstance(scenario, Scenario):
        raise InputError(
            f"the live Scenario '{scenario.name}' {NOT_ACROSS_COMMITS}; "
            "give the .py file that defines it"
        )
    raise InputError(
        f"a live {type(scenario).__name__} {NOT_ACROSS_COMMITS}; give each scenario as an argument "
        'of its own, by its name or its .py file, or give model="FILE.py:FACTORY"'
    )


def _side_name(side: object) -> object:
    """Spell a path so that it is not taken for a git ref of the same name."""
    if isinstance(side, os.PathLike):
        return os.path.join(os.curdir, side)  # noqa: PTH118 - pathlib would drop the dot
    return side


def _repeated(name: str, given: str | Sequence[str]) -> list[str]:
    values = [given] if isinstance(given, str) else given
    return [f"{as_flag(name)}={_text(name, value)}" for value in values]


def _flag_value(name: str, value: object) -> str:
    """Return the value as it would be typed. A list becomes a sweep."""
    if not isinstance(value, list):
        return _text(name, value)
    texts = [_text(name, item) for item in value]
    if not texts:
        raise InputError(f"{as_flag(name)} was given an empty list, which would make no case")
    if any("," in text for text in texts):
        raise InputError(f"a value in the list for {name}= has a comma, which would split it")
    return ",".join(texts)


def _text(name: str, value: object) -> str:
    if isinstance(value, tuple):
        return ":".join(_text(name, item) for item in value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str | numbers.Real):
        return as_text(value)
    if name in ("model", "inputs"):
        fix = 'give model="FILE.py:FACTORY", whose factory returns the model and its inputs'
    elif callable(value):
        fix = f'give {name}="FILE.py:FUNCTION"'
    else:
        fix = "give text, a number or a path"
    raise InputError(f"{name}= is a live {type(value).__name__}, which {NOT_ACROSS_COMMITS}; {fix}")


@contextlib.contextmanager
def _importing_files_afresh() -> Iterator[None]:
    """Read the user's files as they are now, and then put the caller's imports back.

    People edit a scenario between two calls. Its earlier import would give the earlier rows.
    """
    import_path = list(sys.path)
    earlier = _remove_user_modules()
    try:
        yield
    finally:
        _remove_user_modules()
        sys.modules.update(earlier)
        sys.path[:] = import_path


def _remove_user_modules() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.startswith(USER_MODULE)]
    return {name: sys.modules.pop(name) for name in names}
