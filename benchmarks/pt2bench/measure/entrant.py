"""One variant of one case, through its successive worker processes."""

import contextlib
import dataclasses
import shutil
import statistics
import tempfile
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from pt2bench.cases import parameters, stored_params
from pt2bench.measure.intervals import estimate
from pt2bench.measure.plan import PlannedCase
from pt2bench.processes.handles import Callee, Failure
from pt2bench.processes.pool import WorkerPool
from pt2bench.processes.wire import Message
from pt2bench.results.rows import Row
from pt2bench.scenario import Variant


class References:
    """The streams and right answers of one case, shared by the variants that agree on them."""

    def __init__(self, pool: WorkerPool, timeout: float) -> None:
        self.pool = pool
        self.folder = Path(tempfile.mkdtemp(dir=pool.scratch))
        self.timeout = timeout
        self._streams: dict[str, str] = {}
        self._recorded: dict[Hashable, Message | Failure] = {}

    def __enter__(self) -> "References":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def place(self, name: str) -> str:
        """Relative to the scratch folder, which is another on each machine."""
        return f"{self.folder.name}/{name}"

    def stream(self, case: Any) -> str:
        return self._streams.setdefault(repr(case), self.place(f"stream-{len(self._streams)}"))

    def answers(self, job: Message, reference: Hashable, spawn: Callable[[], Callee]) -> Message:
        key = (job["stream"], reference)
        if key not in self._recorded:
            file = self.place(f"answers-{len(self._recorded)}")
            try:
                with contextlib.closing(spawn()) as worker:
                    reply = worker.call("record_reference", job=job, answers=file)
                self._recorded[key] = {**reply, "file": file}
            except Failure as failure:
                cause = "" if failure.status == "unsupported" else "the reference failed: "
                self._recorded[key] = Failure(failure.status, cause + failure.reason)
        recorded = self._recorded[key]
        if isinstance(recorded, Failure):
            raise recorded
        return recorded


def needs_of(planned: PlannedCase, variant: Variant, device: str) -> list[str]:
    backend = getattr(planned.named.case, "backend", "inductor")
    return [
        *(["cuda"] if device == "cuda" else []),
        *variant.needs,
        *([f"backend:{backend}"] if variant.compiled else []),
    ]


class Entrant:
    def __init__(self, planned: PlannedCase, variant: Variant, references: References) -> None:
        self.planned = planned
        self.variant = variant
        self.references = references
        self.pool = references.pool
        self.case = planned.named.case
        self.worker: Callee | None = None
        self.samples: list[list[float]] = []
        self.compile_seconds: list[float | None] = []
        self.bytes_moved: float | None = None
        self.fallbacks: list[str] = []
        self.voided = 0
        expect = variant.expect
        self.row = Row(
            scenario=planned.scenario.name,
            case=planned.named.name,
            params=planned.named.params,
            variant=variant.name,
            scenario_version=planned.scenario.version,
            baseline=planned.scenario.baseline_name,
            expected=expect(self.case) if callable(expect) else expect,
        )
        self.interpreted = variant.interpreted is not None and self.pool.device == "cpu"
        self.timed = variant.timed and not self.interpreted
        if variant.interpreted and self.interpreted:
            self.case = variant.interpreted(self.case)
            reduced = stored_params(self.case, parameters(planned.scenario))
            changed = {k: v for k, v in reduced.items() if v != planned.named.params.get(k)}
            self.row.extra["reduced_params"] = changed

    def _fork(self) -> Message:
        """Fork a fresh worker, and give the arguments that tell it its job."""
        needs = needs_of(self.planned, self.variant, self.pool.device)
        if problem := self.pool.problem(needs):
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
            self.row.expected = None  # Whatever the variant declares, it is not this.
            raise
        self.bytes_moved = answers["bytes_moved"]
        self.worker = self._spawn(self.interpreted)
        if self.variant.compiled and self.pool.device != "cpu":
            self.worker.call("warm_up", backend=getattr(self.case, "backend", "inductor"))
        position = list(self.planned.scenario.variants).index(self.variant.name)
        cache = self.references.place(f"cache-{position}")
        return {"job": job, "answers": answers["file"], "cache": cache}

    def _spawn(self, interpreted: bool = False) -> Callee:
        if self.planned.ranks:
            return self.pool.ranks(self.planned.ranks, self.references.timeout)
        return self.pool.worker(self.references.timeout, interpreted=interpreted)

    def save_profile(self, folder: Path) -> None:
        """From one more process, so that tracing touches no figure."""
        try:
            arguments = self._fork()
            assert self.worker is not None
            self.worker.call("profile", **arguments, folder=str(folder.resolve()))
        finally:
            self.close()

    def start(self) -> None:
        """Fork a fresh worker, and have it build, compile and check the step."""
        reply = self._call("start", **self._fork(), timed=self.timed)
        self.row.scenario_version = reply["scenario_version"]
        self.compile_seconds.append(reply["compile_s"])
        if reply["compile_s"]:
            state = "warm" if len(self.compile_seconds) > 1 else "cold"
            self.row.extra[f"{state}_cache_hits"] = reply["cache_hits"]
        self.samples.append([])

    def sample(self) -> None:
        if (seconds := self._call("sample")["seconds"]) is None:
            self.voided += 1
        else:
            self.samples[-1].append(seconds)

    def finish(self) -> None:
        reply = self._call("finish", inspect=len(self.samples) == 1)
        if "peak_bytes" in reply:
            self.row.peak_bytes = reply["peak_bytes"]
            self.fallbacks = reply["fallbacks"]
        if not self.samples[-1]:
            raise Failure("error", "it keeps compiling after warm-up, so no sample was valid")
        self.close()

    def fail(self, failure: Failure) -> None:
        self.close()
        self.row.status, self.row.reason = failure.status, failure.reason
        # What a wrong or failed variant said about its own work is no figure either.
        self.row.extra, self.row.peak_bytes = {}, None

    @property
    def medians(self) -> list[float]:
        return [statistics.median(samples) for samples in self.samples]

    def conclude(self) -> None:
        """Fill in the row of a variant that every process checked and timed."""
        row = self.row
        row.status = "fallback" if self.fallbacks else "ok"
        row.reason = "; ".join(self.fallbacks) or None
        row.latency_s = statistics.geometric_mean(self.medians)
        if len(self.medians) > 1:
            _, row.latency_low_s, row.latency_high_s = estimate(self.medians)
        row.compile_cold_s, *later = self.compile_seconds
        warm = [seconds for seconds in later if seconds is not None]
        row.compile_warm_s = statistics.median(warm) if warm else None
        if self.voided:
            row.extra["voided_samples"] = self.voided

    def close(self) -> None:
        if self.worker:
            self.worker.close()

    def _call(self, action: str, **arguments: Any) -> Message:
        assert self.worker is not None
        try:
            reply = self.worker.call(action, **arguments)
        except Failure as failure:
            if failure.status != "unsupported":
                self._keep_counts(failure.counts)
            raise
        self._keep_counts(reply.get("counts", {}))
        if not self.interpreted:  # A reduced case's figures are not those of this row's case.
            self.row.extra |= reply.get("figures", {})
        most = self.variant.max_recompiles
        if most is not None and (self.row.recompiles or 0) > most:
            raise Failure(
                "error", f"{self.row.recompiles} recompile(s); it declares at most {most}"
            )
        return reply

    def _keep_counts(self, counts: Message) -> None:
        """Keep the counts of the process that compiled most."""
        if counts and counts["graphs"] >= (self.row.graphs or 0):
            self.row = dataclasses.replace(self.row, **counts)
