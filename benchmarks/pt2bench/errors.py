"""Failures that are the user's to mend, and the wording of them."""

import difflib
import textwrap
import traceback
from collections.abc import Iterable
from pathlib import Path

from pt2bench.credentials import without_secrets


class InputError(ValueError):
    """Bad usage or input: `bench` prints the message and exits with status 2."""

    def __init__(self, message: object = "", *details: object) -> None:
        # It may quote a flag, or what git or pip printed, and it ends up in CI's logs.
        super().__init__(without_secrets(str(message)), *details)


class Unsupported(Exception):
    """Raised by a variant that cannot run this case here. Say why, and how to get it."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}"
    return InputError(f"unknown {kind} '{name}'; {hint}")


def shortened(text: str, width: int) -> str:
    """On one line, and cut between words."""
    first, *rest = textwrap.wrap(
        " ".join(text.split()), width, break_long_words=False, break_on_hyphens=False
    ) or [""]
    return first + " …" * bool(rest)


def first_lines(error: BaseException, count: int = 3) -> str:
    # In the process that raised it, whose environment may hold secrets that no other has.
    lines = [line.strip() for line in without_secrets(str(error)).splitlines()]
    # Dynamo puts general hints ahead of the line that names the cause.
    lines = [line for line in lines if line not in ("", "Explanation:") and line[:5] != "Hint:"]
    return ": ".join(filter(None, [type(error).__name__, shortened(" ".join(lines[:count]), 600)]))


def located(error: BaseException, file: str | None) -> str:
    """The error, led by the last line of `file` that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == file]
    place = f"{Path(file).name}:{lines[-1]}: " if file and lines else ""
    return place + first_lines(error)
