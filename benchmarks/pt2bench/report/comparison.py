"""What `pt2bench.compare` returns."""

from __future__ import annotations

import functools
import math
import numbers
from typing import TYPE_CHECKING

from pt2bench.errors import InputError, unknown
from pt2bench.report import table
from pt2bench.report.answer import answer
from pt2bench.report.brevity import INDENT
from pt2bench.report.causes import explained_rows
from pt2bench.report.claims import why_not_shown
from pt2bench.report.keywords import with_keywords
from pt2bench.report.notes import notes
from pt2bench.report.standings import Standings
from pt2bench.report.text import fitted, wrapped
from pt2bench.results.rows import Row
from pt2bench.results.store import Run

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    """The result of one comparison. It prints as its answer and its table."""

    def __init__(self, run: Run) -> None:
        """Take a run of one case. Its folder is never read, so it need not exist any more."""
        cases = list(table.by_case(run.rows).values())
        if len(cases) != 1:
            raise ValueError(f"a comparison has one case, and this run has {len(cases)}")
        self.run = run
        self._rows = cases[0]

    @property
    def fastest(self) -> str | None:
        """The name of the entry that was shown to beat all the others whose status is `ok`.

        It is None for a tie, for an undecided order, and if fewer than two entries are `ok`.
        """
        standings = Standings.of(self._rows)
        if standings is None or standings.tied or standings.undecided or not standings.beaten:
            return None
        return standings.best.variant

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        """A row for each entry, with the columns that `pt2bench.run` gives."""
        from pt2bench.results.frames import to_frame

        return to_frame([self.run])

    @property
    def sentence(self) -> str:
        """The answer: who won and by how much, a tie, or what would settle the order."""
        return answer(self._rows, self.run.manifest.request).sentence

    @property
    def notes(self) -> list[str]:
        """Why an entry has no time, and every other remark, of which `print` shows the first."""
        return [with_keywords(note) for note in notes(self._rows).all()]

    def assert_faster(self, name: str, *, than: str, by: float = 1.0) -> None:
        """Raise AssertionError unless `name` is shown to be at least `by` times as fast as `than`.

        The whole interval of their ratio must be at or above `by`, and both must be `ok`.
        A factor below 1 allows `name` to be that much slower.
        """
        __tracebackhide__ = True  # pytest then points at the caller's line.
        if not (isinstance(by, numbers.Real) and math.isfinite(by) and by > 0):
            raise InputError(f"by= takes a number above 0, such as 1.5, not {by!r}")
        row = self._row(name)
        other = self._row(than)
        if row is other:
            raise InputError(f"'{name}' cannot be faster than itself; name two entries")
        problem = why_not_shown(row, other, float(by))
        if problem is not None:
            raise AssertionError(f"{problem}\n\n{self._details()}")

    def __repr__(self) -> str:
        return f"{wrapped(self.sentence)}\n{self._details()}"

    def _repr_html_(self) -> str:
        """Return the view that a notebook shows."""
        from pt2bench.report.notebook import render_notebook

        remarks = self.notes
        for explained in explained_rows(self._rows):
            entries = [f"{figure}, {words}" for figure, words in explained.entries()]
            remarks.append(f"{explained.lead} {'; '.join(entries)}")
        return render_notebook(self.sentence, self._rows, [*remarks, self._conditions()])

    def _row(self, name: str) -> Row:
        for row in self._rows:
            if row.variant == name:
                return row
        raise unknown("entry", str(name), (row.variant for row in self._rows))

    def _details(self) -> str:
        """Return the table and the lines under it."""
        headers, cells = table.cells(self._rows)
        lines = [fitted(headers, cells, text_columns=2)]
        for note in notes(self._rows).shown(verbose=False):
            lines.append(wrapped(with_keywords(note), INDENT))
        lines.append(wrapped(self._conditions(), INDENT))
        for explained in explained_rows(self._rows):
            lines += ["", *explained.for_terminal(verbose=False)]
        return "\n".join(lines)

    def _conditions(self) -> str:
        manifest = self.run.manifest
        hardware = manifest.hardware.get("gpu") or manifest.hardware.get("cpu")
        torch_version = manifest.versions.get("torch")
        return (
            f"Measured on {hardware}, with {manifest.threads} thread(s) and torch {torch_version}."
        )
