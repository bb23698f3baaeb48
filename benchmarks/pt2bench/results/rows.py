"""The row: what one variant did on one case. Its keys are a contract; see docs/results.md."""

import dataclasses
import enum
from dataclasses import dataclass, field
from typing import Any

import msgspec

from pt2bench.metrics import BUILT_IN, Metric
from pt2bench.redaction import scrubbed


class Status(enum.StrEnum):
    OK = "ok"
    CHECKED = "checked"
    LOSSY = "lossy"
    FALLBACK = "fallback"
    UNSUPPORTED = "unsupported"
    WRONG = "wrong"
    ERROR = "error"
    TIMEOUT = "timeout"


FAILURES = (Status.WRONG, Status.ERROR, Status.TIMEOUT)
TEXTS = ("case", "params", "reason", "recompile_reasons", "break_reasons", "extra")


@dataclass(frozen=True)
class Row:
    scenario: str
    case: str
    params: dict[str, Any]
    variant: str
    status: Status
    reason: str | None = None
    latency_s: float | None = None
    latency_low_s: float | None = None
    latency_high_s: float | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    compile_cold_s: float | None = None
    compile_warm_s: float | None = None
    graphs: int | None = None
    recompiles: int | None = None
    graph_breaks: int | None = None
    recompile_reasons: list[str] = field(default_factory=list)
    break_reasons: list[str] = field(default_factory=list)
    peak_bytes: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    scenario_version: int = 1
    baseline: str | None = None
    expected: str | None = None
    metrics: list[Metric] = field(default_factory=list)
    """The metrics that the row's scenario declares."""

    @property
    def name(self) -> str:
        return f"{self.scenario}/{self.case}/{self.variant}"

    @property
    def is_finding(self) -> bool:
        """Whether the row has a failure that its variant did not declare."""
        return self.status in FAILURES and self.status != self.expected

    @property
    def ran(self) -> bool:
        """Whether the variant ran and gave the right answer."""
        return self.status not in (*FAILURES, Status.UNSUPPORTED)

    @property
    def within_noise(self) -> bool:
        if self.speedup_low is None or self.speedup_high is None:
            return False
        return self.variant != self.baseline and self.speedup_low <= 1 <= self.speedup_high

    @property
    def all_metrics(self) -> list[Metric]:
        return [*BUILT_IN, *self.metrics]

    def figure(self, key: str) -> Any:
        return getattr(self, key) if key in KEYS else self.extra.get(key)

    def to_dict(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

    def texts(self) -> dict[str, Any]:
        """Return the fields that may hold text from the user's code or machine."""
        return {key: getattr(self, key) for key in TEXTS}

    def redacted(self) -> "Row":
        """Return a row that is fit to store: no secret, user's name or folder, and no NaN."""
        return dataclasses.replace(self, **scrubbed(self.texts()))


KEYS = tuple(column.name for column in dataclasses.fields(Row))


def different_work(base: Row, head: Row) -> str | None:
    """Say why two rows of one name cannot be compared, or return None if they can."""
    if base.scenario_version != head.scenario_version:
        return f"not compared: scenario version {base.scenario_version} → {head.scenario_version}"
    # A parameter that only one side has was added later, with a default that changes nothing.
    shared = [name for name in base.params if name in head.params]
    changed = [name for name in shared if base.params[name] != head.params[name]]
    if changed:
        return f"not compared: different {', '.join(changed)}"
    return None
