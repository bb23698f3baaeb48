"""Failures that are the user's to fix, and their wording."""

import difflib
import textwrap
import traceback
from collections.abc import Iterable
from pathlib import Path

from pt2bench.credentials import without_secrets

CLOSE_SIMILARITY = 0.8


class InputError(ValueError):
    """Bad usage or input: `bench` prints the message and exits with status 2."""

    def __init__(self, message: object = "", *details: object) -> None:
        # It may quote a flag, or what git or pip printed, and it ends up in CI's logs.
        super().__init__(without_secrets(str(message)), *details)


class Unsupported(Exception):
    """Raised by a variant that cannot run this case here. Say why, and how to get it."""


def unknown(kind: str, name: str, known: Iterable[str], otherwise: str | None = None) -> InputError:
    """Return the error for a name that is not among `known`.

    It suggests a close name. Without one, it says `otherwise`, or else lists the names.
    """
    names = sorted(set(known))
    close = _close_name(name, names)
    if close is not None:
        hint = f"did you mean '{close}'?"
    elif otherwise is not None:
        hint = otherwise
    else:
        hint = f"choose from {', '.join(names)}"
    return InputError(f"unknown {kind} '{name}'; {hint}")


def _close_name(typed: str, names: Iterable[str]) -> str | None:
    """Return the name that `typed` is a slip of the fingers from, if there is one."""
    # The dashes that all flags start with would make any two of them look alike.
    by_letters = {name.lstrip("-").lower(): name for name in names}
    letters = typed.lstrip("-").lower()
    matches = difflib.get_close_matches(letters, by_letters, n=1, cutoff=CLOSE_SIMILARITY)
    if matches:
        return by_letters[matches[0]]
    # In a short name, two swapped letters are too large a share for difflib.
    for at in range(len(letters) - 1):
        swapped = letters[:at] + letters[at + 1] + letters[at] + letters[at + 2 :]
        if swapped in by_letters:
            return by_letters[swapped]
    return None


def shortened(text: str, width: int) -> str:
    """Return the text on one line, cut between words if it is longer than `width`."""
    one_line = " ".join(text.split())
    lines = textwrap.wrap(one_line, width, break_long_words=False, break_on_hyphens=False)
    if len(lines) > 1:
        return lines[0] + " …"
    return one_line


def first_lines(error: BaseException, count: int = 3) -> str:
    """Return the error's type and the start of its message, without secrets."""
    # Secrets are removed in the process that raised it, which may hold some that no other has.
    message = without_secrets(str(error))
    lines = []
    for raw_line in message.splitlines():
        line = raw_line.strip()
        # Dynamo puts general hints ahead of the line that names the cause.
        if line not in ("", "Explanation:") and not line.startswith("Hint:"):
            lines.append(line)
    start = shortened(" ".join(lines[:count]), 600)
    if not start:
        return type(error).__name__
    return f"{type(error).__name__}: {start}"


def located(error: BaseException, file: str | None) -> str:
    """Return the error's first lines, led by the last line of `file` that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    line_numbers = [frame.lineno for frame in frames if frame.filename == file]
    if file and line_numbers:
        return f"{Path(file).name}:{line_numbers[-1]}: {first_lines(error)}"
    return first_lines(error)
