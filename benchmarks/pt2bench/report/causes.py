"""The causes of a difference, in words."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.causes import Cause, Explanation, amount_of
from pt2bench.metrics import LATENCY, PEAK
from pt2bench.parts import FUSED
from pt2bench.report.standings import times
from pt2bench.report.text import WIDTH, printable, wrapped
from pt2bench.results.rows import Row
from pt2bench.units import human_figure
from pt2bench.verdicts.compare import Verdict

TOP = 3
MOST_FUSED_NAMED = 4
FIGURE_WIDTH = 19


@dataclass(frozen=True)
class Explained:
    """A difference, with what was found out about it."""

    news: str
    """Such as `model/eager is 2.7× slower`."""
    unit: str
    found: Explanation

    @property
    def difference(self) -> float:
        return sum(map(amount_of, self.found.causes)) + (self.found.unexplained or 0)

    @property
    def lead(self) -> str:
        if self.found.explain_error:
            return f"{self.news}. No cause was looked for: {self.found.explain_error}."
        size = human_figure(abs(self.difference), self.unit)
        if not self.found.causes:
            return f"{self.news}. No part of the {size} stood out from the noise."
        return f"{self.news}. Of the {size} {'more' if self.difference >= 0 else 'less'}:"

    def signed(self, amount: float) -> str:
        """Show an amount. One that works against the difference has a minus."""
        is_against = (amount < 0) != (self.difference < 0)
        return ("−" if is_against and amount else "") + human_figure(abs(amount), self.unit)

    def figure(self, cause: Cause) -> str:
        text = self.signed(amount_of(cause))
        if cause["seconds"] and cause["seconds_high"] is not None:
            text += f" (±{(cause['seconds_high'] - cause['seconds']) / abs(cause['seconds']):.0%})"
        return text

    def entries(self, most: int | None = TOP) -> list[tuple[str, str]]:
        """Return a figure and its words for the largest causes, and for the rest of the sum."""
        causes = self.found.causes
        if not causes:
            return []
        largest = sorted(causes, key=lambda cause: abs(amount_of(cause)), reverse=True)[:most]
        entries = [(self.figure(cause), describe(cause)) for cause in causes if cause in largest]
        others = [cause for cause in causes if cause not in largest]
        if others:
            entries.append((self.signed(sum(map(amount_of, others))), f"{len(others)} smaller"))
        if self.found.unexplained:
            entries.append((self.signed(self.found.unexplained), "unexplained"))
        return entries

    def for_terminal(self, verbose: bool) -> list[str]:
        lines = [wrapped(self.lead)]
        margin = " " * (FIGURE_WIDTH + 2)
        for figure, words in self.entries(None if verbose else TOP):
            folded = textwrap.fill(
                printable(words),
                WIDTH,
                initial_indent=margin,
                subsequent_indent=margin,
                break_on_hyphens=False,
            )
            lines.append(f"  {figure:<{FIGURE_WIDTH}}{folded.lstrip()}")
        return lines


def describe(cause: Cause) -> str:
    words = [what(cause)]
    if cause["change"]:
        words.append(cause["change"])
    if cause["module"]:
        words.append(f"in {module_of(cause)}")
    if cause["line"]:
        words.append(
            cause["line"] + (f" and {cause['other_lines']} more" if cause["other_lines"] else "")
        )
    elif cause["other_lines"]:
        words.append(f"on {cause['other_lines']} lines")
    return ", ".join(words)


def what(cause: Cause) -> str:
    name = cause["operator"] or "Python"
    fused = name.removeprefix(FUSED).split(", ")
    if name.startswith(FUSED) and len(fused) > MOST_FUSED_NAMED:
        name = f"{FUSED}{len(fused)} operators"
    return f"{name} ({cause['phase']})" if cause["phase"] else name


def module_of(cause: Cause) -> str:
    if cause["module_class"] in (None, cause["module"]):
        return str(cause["module"])
    return f"{cause['module']} ({cause['module_class']})"


def explained_verdicts(verdicts: Sequence[Verdict]) -> list[Explained]:
    explained = []
    for verdict in verdicts:
        if verdict.unexplained is None and verdict.explain_error is None:
            continue
        if verdict.metric == PEAK.key:
            news = f"{verdict.row_name} holds more at its peak"
        else:
            news = f"{verdict.row_name} is {_slower_or_faster(verdict.ratio or 1)}"
        found = Explanation(verdict.causes, verdict.unexplained, verdict.explain_error)
        explained.append(Explained(news, verdict.unit, found))
    return explained


def explained_rows(rows: Sequence[Row]) -> list[Explained]:
    explained = []
    for row in rows:
        other = row.extra.get("causes_against")
        if other is None:
            continue
        speedup, low, high = row.extra["versus"][other]
        news = f"{row.variant} is {_slower_or_faster(1 / speedup)} than {other}"
        if low <= 1 <= high:
            news = f"{row.variant} is within noise of {other}"
        found = Explanation(*(row.extra[key] for key in ("causes", "unexplained", "explain_error")))
        explained.append(Explained(news, LATENCY.unit, found))
    return explained


def _slower_or_faster(ratio: float) -> str:
    return f"{times(ratio)} slower" if ratio >= 1 else f"{times(1 / ratio)} faster"
