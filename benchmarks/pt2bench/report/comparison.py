"""What `pt2bench.compare` returns."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from pt2bench.report import table
from pt2bench.report.answer import answer
from pt2bench.report.brevity import INDENT
from pt2bench.report.keywords import settling_keywords, with_keywords
from pt2bench.report.notes import notes
from pt2bench.report.standings import Standings
from pt2bench.report.text import fitted, wrapped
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
        self._run = run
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

        return to_frame([self._run])

    @property
    def sentence(self) -> str:
        """The answer: who won and by how much, a tie, or what would settle the order."""
        request = self._run.manifest.request
        found = answer(self._rows, request)
        if not found.command:
            return found.sentence
        keywords = settling_keywords(found.command)
        if request.get("processes"):
            keywords += " in place of processes"
        return f"{found.sentence} To settle it, pass {keywords}."

    @property
    def notes(self) -> list[str]:
        """Why an entry has no time, and every other remark, of which `print` shows the first."""
        return [with_keywords(note) for note in notes(self._rows).all()]

    def __repr__(self) -> str:
        headers, cells = table.cells(self._rows)
        lines = [wrapped(self.sentence), fitted(headers, cells, text_columns=2)]
        for note in notes(self._rows).shown(verbose=False):
            lines.append(wrapped(with_keywords(note), INDENT))
        lines.append(wrapped(self._conditions(), INDENT))
        return "\n".join(lines)

    def _conditions(self) -> str:
        manifest = self._run.manifest
        hardware = manifest.hardware.get("gpu") or manifest.hardware.get("cpu")
        torch_version = manifest.versions.get("torch")
        return (
            f"Measured on {hardware}, with {manifest.threads} thread(s) and torch {torch_version}."
        )
