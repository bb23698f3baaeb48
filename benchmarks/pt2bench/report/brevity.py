"""Chooses the notes that follow a table, so that they do not bury it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.report.text import wrapped

MOST_LINES = 5
MOST_LINES_FOR_ONE = 2
INDENT = "  "


@dataclass(frozen=True)
class Notes:
    """The notes on one table."""

    essential: Sequence[str]
    """Those that are always printed whole, such as why a row has no figure."""
    others: Sequence[str]
    """The rest, the most important first."""

    def all(self) -> list[str]:
        return [*self.essential, *self.others]

    def shown(self, verbose: bool) -> list[str]:
        """Return the notes that fit in `MOST_LINES`, which only essential ones may exceed."""
        if verbose or not self.others or _line_count(self.all()) <= MOST_LINES:
            return self.all()
        shown = list(self.essential)
        left_out = len(self.others)
        for note in self.others:
            # The last line is kept for saying that there is more.
            room = MOST_LINES - 1 - _line_count(shown)
            brief = _cut(note, MOST_LINES_FOR_ONE)
            if _line_count([brief]) > room:
                break
            shown.append(brief)
            left_out -= 1
        if left_out:
            shown.append(f"--verbose shows {left_out} more note(s).")
        else:
            shown.append("--verbose shows these notes whole.")
        return shown

    def for_terminal(self, verbose: bool) -> list[str]:
        return [wrapped(note, INDENT) for note in self.shown(verbose)]


def _line_count(notes: Sequence[str]) -> int:
    return sum(len(wrapped(note, INDENT).splitlines()) for note in notes)


def _cut(note: str, lines: int) -> str:
    if _line_count([note]) <= lines:
        return note
    return " ".join(wrapped(note, INDENT, max_lines=lines).split())
