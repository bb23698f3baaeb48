"""What one night found, and the single outcome that it comes to."""

import enum
from dataclasses import dataclass, field
from typing import Any

from pt2bench.metrics import BUILD_FIGURES, LATENCY
from pt2bench.results.baselines import Baseline
from pt2bench.results.rows import Row
from pt2bench.results.store import Run
from pt2bench.verdicts.compare import Verdict, any_regression
from pt2bench.verdicts.outcomes import IN_DOUBT, ExitStatus, RowOutcome, outcome_of


class Outcome(enum.StrEnum):
    """A night gets the first that applies."""

    BASELINE_LOST = "baseline-lost"
    REGRESSION = "regression"
    FAILING = "failing"
    VANISHED = "vanished"
    NO_FIGURE = "no-figure"
    UNCONFIRMED = "unconfirmed"
    BASELINE_SET = "baseline-set"
    REDEFINED = "redefined"
    CLEAN = "clean"


ALERTS = set(Outcome) - {Outcome.BASELINE_SET, Outcome.REDEFINED, Outcome.CLEAN}
"""What people are told of."""
UNCONFIRMED = "unconfirmed: "
"""Starts the reason of a verdict that pairs should have settled."""


@dataclass
class Night:
    run: Run
    baseline: Baseline
    job: str
    verdicts: list[Verdict] = field(default_factory=list)
    culprits: list[dict[str, Any]] = field(default_factory=list)
    """What `bench bisect` gives, for each regression that was bisected."""
    doubt: str | None = None
    """Why the night is unsettled whatever its rows show, with the way out."""

    @property
    def vanished(self) -> list[str]:
        return sorted(self.baseline.rows.keys() - {row.name for row in self.run.rows})

    @property
    def has_a_figure(self) -> bool:
        return any(map(_has_a_figure, self.run.rows))

    @property
    def outcome(self) -> Outcome:
        unaccepted = [row for row in self.run.rows if not self.baseline.accepts(row)]
        of_held_rows = {outcome_of(one) for one in self.verdicts if self._had_a_result(one)}
        applies = {
            Outcome.BASELINE_LOST: self.baseline.lost,
            Outcome.REGRESSION: any_regression(self.verdicts),
            Outcome.FAILING: any(row.is_finding for row in unaccepted),
            Outcome.VANISHED: self.vanished,
            Outcome.NO_FIGURE: unaccepted and not self.has_a_figure,
            Outcome.UNCONFIRMED: self.doubt or not IN_DOUBT.isdisjoint(of_held_rows),
            Outcome.BASELINE_SET: not self.baseline.rows,
            Outcome.REDEFINED: RowOutcome.NEW in of_held_rows,
        }
        return next((outcome for outcome in Outcome if applies.get(outcome)), Outcome.CLEAN)

    def _had_a_result(self, verdict: Verdict) -> bool:
        """A row that is new, or that did not run in the baseline, had nothing to lose."""
        held = self.baseline.rows.get(verdict.row_name)
        return bool(held and held.row.ran)

    def exit_status(self, strict: bool) -> ExitStatus:
        if self.outcome == Outcome.UNCONFIRMED:
            return ExitStatus.FINDING if strict else ExitStatus.UNSETTLED
        if self.outcome in ALERTS or (strict and self.outcome == Outcome.REDEFINED):
            return ExitStatus.FINDING
        return ExitStatus.FINE

    def to_dict(self) -> dict[str, Any]:
        manifest, rows, baselines = self.run.manifest, self.run.rows, self.baseline.runs
        changes = (change for run in baselines for change in manifest.changes_since(run.manifest))
        return {
            "outcome": self.outcome,
            "run": self.run.id,
            "job": self.job,
            "stack": manifest.versions,
            "hardware": manifest.hardware.get("gpu") or manifest.hardware.get("cpu"),
            "hardware_key": manifest.hardware_key,
            "baselines": [run.id for run in baselines],
            "lost": self.baseline.lost,
            "doubt": self.doubt,
            "changed": list(dict.fromkeys(changes)),
            "failing": [f"{r.name}: {r.status}: {r.reason}" for r in rows if r.is_finding],
            "not_run": [f"{r.name}: {r.reason}" for r in rows if r.status == "unsupported"],
            "vanished": self.vanished,
            "culprits": self.culprits,
            "verdicts": [vars(verdict) for verdict in self.verdicts],
        }


def _has_a_figure(row: Row) -> bool:
    metrics = (LATENCY, *BUILD_FIGURES, *row.metrics)
    return row.ran and any(row.figure(metric.key) is not None for metric in metrics)
