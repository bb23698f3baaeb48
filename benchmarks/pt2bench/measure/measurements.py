"""What one variant's workers have reported so far."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from pt2bench import protocol
from pt2bench.measure.quality import Loss
from pt2bench.measure.splits import Splits
from pt2bench.processes.handles import Failure


@dataclass(frozen=True)
class Timing:
    """One variant's time in one round."""

    step_seconds: float
    passes: list[float] = field(default_factory=list)
    """The mean step of each pass over the stream."""
    stretch: float = 1.0
    """The most by which waiting for a CPU may have multiplied the time."""


@dataclass
class Measurements:
    scenario_version: int
    failure: Failure | None = None
    answers: str | None = None
    """The place of the right answers that it was checked against."""
    bytes_moved: float | None = None
    flops: float | None = None
    batches: int = 1
    counts: protocol.Counts | None = None
    """Those of the process that compiled most."""
    compile_seconds: list[float | None] = field(default_factory=list)
    """For each process that built the step."""
    figures: dict[str, Any] = field(default_factory=dict)
    fallbacks: list[str] = field(default_factory=list)
    peak_bytes: int | None = None
    diagnostics: protocol.Diagnostics | None = None
    loss: Loss | None = None
    """The quality that a lossy variant loses."""
    timings: list[Timing] = field(default_factory=list)
    """One for each round."""
    splits: Splits = field(default_factory=Splits)
    voided_turns: int = 0
    """Those in which the step compiled."""
    retaken_turns: int = 0
    """Those in which it waited for a CPU."""

    @property
    def step_seconds(self) -> list[float]:
        return [timing.step_seconds for timing in self.timings]

    @property
    def samples(self) -> list[list[float]]:
        return [timing.passes for timing in self.timings]

    @property
    def stretch(self) -> float:
        if not self.timings:
            return 1.0
        return statistics.geometric_mean([timing.stretch for timing in self.timings])

    @property
    def graphs(self) -> int:
        return self.counts.graphs if self.counts else 0

    @property
    def recompiles(self) -> int:
        return self.counts.recompiles if self.counts else 0

    def add_counts(self, counts: protocol.Counts | None) -> None:
        if counts is not None and counts.graphs >= self.graphs:
            self.counts = counts

    def add_figures(self, figures: dict[str, Any]) -> None:
        earlier_eager = self.figures.get("eager_modules")
        self.figures |= figures
        if earlier_eager:  # Keep the worst of any process.
            self.figures["eager_modules"] = max(earlier_eager, self.figures["eager_modules"])

    def add_start(self, started: protocol.Started) -> None:
        self.scenario_version = started.scenario_version
        self.batches = started.batches
        self.diagnostics = started.diagnostics or self.diagnostics
        if started.compile_seconds:
            caches = "warm" if self.compile_seconds else "cold"
            self.figures[f"{caches}_cache_hits"] = started.cache_hits
        self.compile_seconds.append(started.compile_seconds)

    def add_turn(self, taken: protocol.TurnTaken) -> None:
        if taken.step_seconds and taken.splits:
            self.splits.add(len(self.timings), taken.step_seconds, taken.splits)

    def add_finish(self, finished: protocol.Finished) -> None:
        self.fallbacks = list(dict.fromkeys(self.fallbacks + finished.fallbacks))
        if finished.peak_bytes is not None:
            self.peak_bytes = finished.peak_bytes
        if finished.cores is not None:
            self.figures["cores_used"] = round(finished.cores, 2)
