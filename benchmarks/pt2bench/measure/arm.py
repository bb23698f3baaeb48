"""One contestant, through its successive worker processes: a variant, on one side, of one case."""

import dataclasses
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.references import References
from pt2bench.processes.handles import Callee, Failure
from pt2bench.processes.wire import Message
from pt2bench.scenario import Variant


@dataclass
class Evidence:
    """What an arm's workers have reported so far."""

    scenario_version: int
    failure: Failure | None = None
    has_reference: bool = True
    counts: Message = field(default_factory=dict)
    """Of the process that compiled most."""
    figures: Message = field(default_factory=dict)
    compile_seconds: list[float | None] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    peak_bytes: int | None = None
    bytes_moved: float | None = None
    voided: int = 0
    samples: list[list[float]] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    """One for each generation, as is a list of `samples`."""


class Arm:
    def __init__(self, planned: PlannedCase, variant: Variant, references: References) -> None:
        self.planned = planned
        self.variant = variant
        self.references = references
        self.pool = references.pool
        self.evidence = Evidence(planned.scenario.version)
        self.case = planned.named.case
        self.interpreted = variant.interpreted is not None and not self.pool.device.runs_triton
        self.timed = variant.timed and not self.interpreted
        if variant.interpreted and self.interpreted:
            self.case = variant.interpreted(self.case)
        self._worker: Callee | None = None

    def start(self) -> float:
        """Have a new worker build, compile and check the step. Gives the time spent compiling."""
        seen = self.evidence
        reply = self._call("start", **self._fork(), timed=self.timed)
        seen.scenario_version = reply["scenario_version"]
        seen.compile_seconds.append(reply["compile_s"])
        if reply["compile_s"]:
            state = "warm" if len(seen.compile_seconds) > 1 else "cold"
            seen.figures[f"{state}_cache_hits"] = reply["cache_hits"]
        seen.samples.append([])
        return reply["compile_s"] or 0.0

    def sample(self) -> None:
        if (seconds := self._call("sample")["seconds"]) is None:
            self.evidence.voided += 1
        else:
            self.evidence.samples[-1].append(seconds)

    def finish(self) -> None:
        seen = self.evidence
        reply = self._call("finish", inspect=len(seen.samples) == 1)
        if "peak_bytes" in reply:
            seen.peak_bytes, seen.fallbacks = reply["peak_bytes"], reply["fallbacks"]
        if not seen.samples[-1]:
            raise Failure("error", "it keeps compiling after warm-up, so no sample was valid")
        seen.step_seconds.append(statistics.median(seen.samples[-1]))
        self.close()

    def save_profile(self, folder: Path) -> None:
        """From one more process, so that tracing touches no figure."""
        try:
            arguments = self._fork()
            assert self._worker is not None
            self._worker.call("profile", **arguments, folder=str(folder.resolve()))
        finally:
            self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _fork(self) -> Message:
        """Fork a worker, and give the arguments that tell it its job."""
        if problem := self.pool.problem(self.planned.needs(self.variant, self.pool.device)):
            raise Failure("unsupported", problem)
        job = {
            "source": self.planned.source,
            "fields": dataclasses.asdict(self.case),
            "at_default": [
                field.name
                for field in dataclasses.fields(self.case)
                if getattr(self.case, field.name) == field.default
            ],
            "variant": self.variant.name,
            "stream": self.references.stream(self.case),
        }
        reference = self.planned.scenario.reference_for(self.variant)
        try:
            answers = self.references.answers(job, reference, self._spawn)
        except Failure:
            self.evidence.has_reference = False
            raise
        self.evidence.bytes_moved = answers["bytes_moved"]
        self._worker = self._spawn(self.interpreted)
        if self.variant.compiled and not self.pool.device.survives_fork:
            self._worker.call("warm_up", backend=self.planned.backend)
        position = list(self.planned.scenario.variants).index(self.variant.name)
        cache = self.references.place(f"cache-{position}")
        return {"job": job, "answers": answers["file"], "cache": cache}

    def _spawn(self, interpreted: bool = False) -> Callee:
        if self.planned.ranks:
            return self.pool.ranks(self.planned.ranks, self.planned.effort.timeout)
        return self.pool.worker(self.planned.effort.timeout, interpreted=interpreted)

    def _call(self, action: str, **arguments: Any) -> Message:
        assert self._worker is not None
        try:
            reply = self._worker.call(action, **arguments)
        except Failure as failure:
            if failure.status != "unsupported":
                self._keep_counts(failure.counts)
            raise
        self._keep_counts(reply.get("counts", {}))
        if not self.interpreted:  # A reduced case's figures are not those of this row's case.
            self.evidence.figures |= reply.get("figures", {})
        most, recompiles = self.variant.max_recompiles, self.evidence.counts.get("recompiles", 0)
        if most is not None and recompiles > most:
            raise Failure("error", f"{recompiles} recompile(s); it declares at most {most}")
        return reply

    def _keep_counts(self, counts: Message) -> None:
        if counts and counts["graphs"] >= self.evidence.counts.get("graphs", 0):
            self.evidence.counts = counts
