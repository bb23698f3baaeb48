"""What one night found, and the single outcome that it comes to."""

import enum
from dataclasses import dataclass, field
from typing import Any

from pt2bench.metrics import BUILD_FIGURES, LATENCY
from pt2bench.results.baselines import Baseline
from pt2bench.results.rows import Row, Status
from pt2bench.results.store import Run
from pt2bench.verdicts.compare import Verdict, any_regression
from pt2bench.verdicts.outcomes import IN_DOUBT, ExitStatus, RowOutcome, outcome_of


class Outcome(enum.StrEnum):
    """The outcomes of a night, the most serious first."""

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
"""The outcomes that people are told of."""
UNCONFIRMED = "unconfirmed: "
"""The start of the reason of a verdict that a paired run should have settled."""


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
        if self.baseline.lost:
            return Outcome.BASELINE_LOST
        if any_regression(self.verdicts):
            return Outcome.REGRESSION

        unaccepted = [row for row in self.run.rows if not self.baseline.accepts(row)]
        if any(row.is_finding for row in unaccepted):
            return Outcome.FAILING
        if self.vanished:
            return Outcome.VANISHED
        if unaccepted and not self.has_a_figure:
            return Outcome.NO_FIGURE

        # A row that is new, or that did not run in the baseline, had nothing to lose.
        watched = [verdict for verdict in self.verdicts if self._ran_in_baseline(verdict.row_name)]
        row_outcomes = {outcome_of(verdict) for verdict in watched}
        if self.doubt or row_outcomes & IN_DOUBT:
            return Outcome.UNCONFIRMED
        if not self.baseline.rows:
            return Outcome.BASELINE_SET
        if RowOutcome.NEW in row_outcomes:
            return Outcome.REDEFINED
        return Outcome.CLEAN

    def _ran_in_baseline(self, row_name: str) -> bool:
        accepted = self.baseline.rows.get(row_name)
        return accepted is not None and accepted.row.ran

    def exit_status(self, strict: bool) -> ExitStatus:
        if self.outcome == Outcome.UNCONFIRMED:
            return ExitStatus.FINDING if strict else ExitStatus.UNSETTLED
        if self.outcome in ALERTS or (strict and self.outcome == Outcome.REDEFINED):
            return ExitStatus.FINDING
        return ExitStatus.FINE

    def to_dict(self) -> dict[str, Any]:
        manifest = self.run.manifest
        baselines = self.baseline.runs
        changes = []
        for baseline in baselines:
            changes += manifest.changes_since(baseline.manifest)
        failing = [row for row in self.run.rows if row.is_finding]
        not_run = [row for row in self.run.rows if row.status == Status.UNSUPPORTED]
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
            "failing": [f"{row.name}: {row.status}: {row.reason}" for row in failing],
            "not_run": [f"{row.name}: {row.reason}" for row in not_run],
            "vanished": self.vanished,
            "culprits": self.culprits,
            "verdicts": [vars(verdict) for verdict in self.verdicts],
        }


def _has_a_figure(row: Row) -> bool:
    metrics = (LATENCY, *BUILD_FIGURES, *row.metrics)
    return row.ran and any(row.figure(metric.key) is not None for metric in metrics)
