"""A night's findings one by one, and which of them people have not yet been told."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pt2bench.metrics import LATENCY
from pt2bench.verdicts.compare import Change, Verdict
from pt2bench.verdicts.night import UNCONFIRMED, Outcome

Told = dict[str, float]
"""The largest size at which each finding has been reported, by its key."""
WHOLE_NIGHT = {
    Outcome.BASELINE_LOST: "the baseline is lost",
    Outcome.NO_FIGURE: "no row gave a figure",
    Outcome.UNCONFIRMED: "the night was left unsettled",
}


@dataclass(frozen=True)
class Finding:
    subject: str
    """What makes it the same finding on another night."""
    detail: str = ""
    least: float = 1.0
    most: float = 1.0
    """The interval of how many times worse it is."""

    @property
    def key(self) -> str:
        return hashlib.sha256(self.subject.encode(errors="replace")).hexdigest()[:8]

    @property
    def sentence(self) -> str:
        return self.subject + self.detail

    def is_news(self, told: Told) -> bool:
        """Return whether it is unreported, or clearly worse than when it was reported."""
        # A second regression can hit a row that the first has already made slower.
        return self.key not in told or self.least > (1 + LATENCY.slack) * told[self.key]


def findings_of(night: Mapping[str, Any]) -> list[Finding]:
    """List the findings of a night's verdict file."""
    verdicts = [Verdict(**stored) for stored in night["verdicts"]]
    findings = [_regression(one) for one in verdicts if one.verdict == Change.REGRESSION]
    for line in night.get("failing", ()):
        row_and_status = line.split(": ")[:2]  # The rest may hold sizes and addresses that vary.
        findings.append(Finding(" is failing: ".join(row_and_status)))
    findings += [Finding(f"{row} was not measured") for row in night.get("vanished", ())]
    if night["outcome"] in WHOLE_NIGHT:
        findings.append(Finding(WHOLE_NIGHT[night["outcome"]]))
    return findings


def _regression(verdict: Verdict) -> Finding:
    subject = f"{verdict.row_name}: {verdict.metric} regressed"
    if isinstance(verdict.head, str | list):
        return Finding(f"{subject} to {verdict.head}")
    if verdict.ratio and verdict.ratio > 1:
        least = verdict.ratio_low or verdict.ratio
        most = verdict.ratio_high or verdict.ratio
        return Finding(subject, f", by {verdict.ratio:.2f}×", least, most)
    if verdict.head is None:
        return Finding(subject)
    # It rose from 0, or it is a figure of which less is worse.
    size = 1 + abs(verdict.head - verdict.base)
    return Finding(subject, f", from {verdict.base:g} to {verdict.head:g}", size, size)


def told_after(findings: Sequence[Finding], before: Told, settled: bool) -> Told:
    """Forget a finding only after a night that has shown it gone, so that its return is news."""
    told = {} if settled else dict(before)
    for finding in findings:
        is_news = finding.is_news(before)
        told[finding.key] = round(finding.most, 3) if is_news else before[finding.key]
    return told


def is_settled(night: Mapping[str, Any]) -> bool:
    """Return whether a finding that the night lacks is known to be gone."""
    verdicts = [Verdict(**stored) for stored in night["verdicts"]]
    unconfirmed = any((verdict.reason or "").startswith(UNCONFIRMED) for verdict in verdicts)
    return not (unconfirmed or night["outcome"] in WHOLE_NIGHT)
