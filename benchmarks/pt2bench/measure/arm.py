"""One contestant, through its successive worker processes: a variant, on one side, of one case."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pt2bench.errors import InputError
from pt2bench.measure.plan import Effort, PlannedCase
from pt2bench.measure.references import GUARDS_SINCE_WIRE, References
from pt2bench.measure.turns import Turn, calm_turn
from pt2bench.processes.handles import Callee, Failure, Parent, Worker
from pt2bench.processes.wire import Message
from pt2bench.scenario import Variant

WARM_GENERATION = 2
QUICK_BUILD_SECONDS = 0.03
MOST_VOIDED_IN_A_ROW = 12
GENTLE_SINCE_WIRE = 7


@dataclass
class Evidence:
    """What an arm's workers have reported so far."""

    scenario_version: int
    failure: Failure | None = None
    has_reference: bool = True
    answers: str | None = None
    """The place of those that it was checked against."""
    counts: Message = field(default_factory=dict)
    """Of the process that compiled most."""
    figures: Message = field(default_factory=dict)
    compile_seconds: list[float | None] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    peak_bytes: int | None = None
    bytes_moved: float | None = None
    voided: int = 0
    retaken: int = 0
    """Turns in which it waited for a CPU."""
    batches: int = 1
    samples: list[list[float]] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    """One for each generation, as is a list of `samples`."""
    stretches: list[float] = field(default_factory=list)
    """For each of those, the most by which waiting for a CPU may have multiplied it."""

    @property
    def stretch(self) -> float:
        return statistics.geometric_mean(self.stretches or [1.0])


class Arm:
    costly_generations = 1
    """The first ones, which compile, and which no budget is charged for."""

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
        self.timeout = planned.effort.timeout
        self.set_up_seconds = 0.0
        """What a routine generation costs before its timing."""
        self.cold_seconds = 0.0
        """What the first one did."""
        self._worker: Callee | None = None
        self._retired: Worker | None = None
        self._parent: Parent | None = None
        """The retired worker, if later ones can fork from it and so need not import or compile."""
        self._inherits_well = self._slow_to_build = False
        self._in_earlier_sittings = 0

    @property
    def _generations_done(self) -> int:
        return len(self.evidence.step_seconds) - self._in_earlier_sittings

    def start_afresh(self) -> None:
        """Keep the evidence, but give later workers a new server, new pages and a new compile."""
        self.close()
        self.references.renew()
        self.pool.renew()
        self._in_earlier_sittings = len(self.evidence.step_seconds)

    @property
    def has_time(self) -> bool:
        return self.timed and not self.evidence.failure

    def start(self) -> float:
        """Have a new worker build, compile and check the step. Gives the time spent compiling."""
        seen = self.evidence
        reply = (self._parent and self._start_with_inherited_code()) or self._start()
        if reply.get("threads", self.pool.threads) != self.pool.threads and not self.planned.ranks:
            seen.figures["threads"] = reply["threads"]
        compile_s = reply["compile_s"]
        seen.scenario_version, seen.batches = reply["scenario_version"], reply.get("batches", 1)
        if compile_s:
            state = "warm" if seen.compile_seconds else "cold"
            seen.figures[f"{state}_cache_hits"] = reply["cache_hits"]
        seen.compile_seconds.append(compile_s)
        self._slow_to_build = bool(compile_s) or reply.get("build_s", 0) > QUICK_BUILD_SECONDS
        return compile_s or 0.0

    def _start(self, parent: Parent | None = None) -> Message:
        arguments = self._fork(parent) | {"timed": self.timed}
        if (done := self._generations_done) and self.pool.wire_version > 1:
            arguments["passes"] = 2 if done < WARM_GENERATION else 1
        began, reply = time.monotonic(), self._call("start", **arguments)
        self.set_up_seconds = time.monotonic() - began
        self.cold_seconds = self.cold_seconds or self.set_up_seconds
        if done < WARM_GENERATION:  # Two passes, and compiling.
            self.set_up_seconds = (self.set_up_seconds - (reply["compile_s"] or 0)) / 2
        return reply

    def _start_with_inherited_code(self) -> Message | None:
        """None if the first such worker shows that the step cannot be built twice in a process.

        It may keep state in a module, or compile again. Either would happen in every such worker,
        so a failure that does not repeat is the variant's own.
        """
        if self._inherits_well:
            return self._start(self._parent)
        counts, figures = self.evidence.counts, dict(self.evidence.figures)
        failure = None
        for _ in range(2):
            try:
                reply = self._start(self._parent)
            except Failure as found:
                self.end_worker()
                if (failure := found).status != "wrong":
                    break
                continue
            if failure:
                raise failure
            if not reply["compile_s"]:
                self._inherits_well = True
                return reply
            break
        self.evidence.counts, self.evidence.figures = counts, figures
        self.close()
        return None

    def time(self, action: str, **arguments: int) -> Turn:
        turn, retakes = calm_turn(lambda: self._turn_without_compiling(action, arguments))
        self.evidence.retaken += retakes
        return turn

    def _turn_without_compiling(self, action: str, arguments: Message) -> Turn:
        for _ in range(MOST_VOIDED_IN_A_ROW):
            reply = self._call(action, **arguments)
            if reply["seconds"] is not None:
                return Turn(max(reply["seconds"], 1e-9), reply.get("waited", 0.0))
            self.evidence.voided += 1
        raise Failure("error", "it keeps compiling after warm-up, so no sample was valid")

    def finish(self) -> None:
        seen = self.evidence
        generation = self._generations_done + 1
        reply = self._call("finish", inspect=not seen.step_seconds)
        seen.peak_bytes = reply.get("peak_bytes", seen.peak_bytes)
        seen.fallbacks = list(dict.fromkeys([*seen.fallbacks, *reply.get("fallbacks", ())]))
        if "cores" in reply:
            seen.figures["cores_used"] = round(reply["cores"], 2)
        if not seen.step_seconds and self.pool.wire_version >= GUARDS_SINCE_WIRE:
            self._refuse_stored_answers()
        if self._is_worth_retiring(generation) and self._become_parent("retire", since_wire=2):
            return
        if isinstance(self._worker, Worker):
            self._worker.kill()  # It is reaped later, so that its memory is freed meanwhile.
        else:
            self.end_worker()

    def _refuse_stored_answers(self) -> None:
        assert self._worker is not None
        try:
            sign = self._worker.call("look_for_stored_answers")["sign"]
        except (Failure, InputError) as error:  # The altered inputs may be to blame.
            if self.pool.wire_version < GENTLE_SINCE_WIRE:
                raise _not_probed(error) from error
            sign = self._look_gently_for_stored_answers()
        if sign:
            raise Failure(
                "error",
                f"it stores its answers, so its time would not be that of the work: {sign}",
            )

    def _look_gently_for_stored_answers(self) -> str | None:
        """Use a new worker, because bad inputs may have ended the last one or its device."""
        self.end_worker()
        arguments = self._fork()
        assert self._worker is not None
        self._worker.call("start", **arguments, timed=True, passes=1)
        try:
            return self._worker.call("look_for_stored_answers", gently=True)["sign"]
        except (Failure, InputError) as error:
            raise _not_probed(error) from error

    def explained(self, failure: Failure) -> Failure:
        """Return the failure, or the reference's own if that is to blame for a wrong answer."""
        if failure.status != "wrong" or self.evidence.answers is None:
            return failure
        self.close()
        disagreement = self.references.disagreement(self.evidence.answers, self._spawn)
        if disagreement:
            self.evidence.has_reference = False
        return disagreement or failure

    def _is_worth_retiring(self, generation: int) -> bool:
        return generation == WARM_GENERATION and self._slow_to_build

    def _become_parent(self, how: str, since_wire: int) -> bool:
        worker, pool = self._worker, self.pool
        can = pool.wire_version >= since_wire and pool.device.survives_fork
        if can and isinstance(worker, Worker) and not self.planned.ranks:
            self._parent = worker.as_parent(how)
            if self._parent:
                self._retired, self._worker = worker, None
        return self._parent is not None

    def save_profile(self, folder: Path) -> None:
        """From one more process, so that tracing touches no figure."""
        try:
            arguments = self._fork()
            assert self._worker is not None
            self._worker.call("profile", **arguments, folder=str(folder.resolve()))
        finally:
            self.close()

    def end_worker(self) -> None:
        if self._worker:
            self._worker.close()

    def close(self) -> None:
        self.end_worker()
        if self._retired:
            self._retired.close()
        self._retired = self._parent = None

    def _fork(self, parent: Parent | None = None) -> Message:
        """Fork a worker, and give the arguments that tell it its job."""
        needs = self.planned.needs(self.variant, self.pool.device)
        if problem := self.planned.skipped or self.pool.problem(needs):
            raise Failure("unsupported", problem)
        job = self.job()
        try:
            answers = self._answers(job)
        except Failure:
            self.evidence.has_reference = False
            raise
        self.evidence.bytes_moved, self.evidence.answers = answers["bytes_moved"], answers["file"]
        self._worker = self._spawn(self.interpreted, parent)
        if self.variant.compiled and not self.pool.device.survives_fork:
            self._worker.call("warm_up", backend=self.planned.backend)
        cache = self.references.cache(self.cache_name)
        return {"job": job, "answers": answers["file"], "cache": cache}

    @property
    def cache_name(self) -> str:
        return str(list(self.planned.scenario.variants).index(self.variant.name))

    def job(self) -> Message:
        job: Message = {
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
        if self.planned.tolerance is not None and self.pool.wire_version > 1:
            job["tolerance"] = self.planned.tolerance
        return job

    def _answers(self, job: Message) -> Message:
        """If the baseline is the reference and cannot run here, the next variant that can is."""
        scenario = self.planned.scenario
        reference = scenario.reference_for(self.variant)
        try:
            return self.references.answers(job, reference, self._spawn)
        except Failure as failure:
            baseline, *peers = scenario.baseline_and_peers()
            cannot_run = failure.status == "unsupported" or self.pool.problem(baseline.needs)
            if not (cannot_run and reference is baseline.build and self.pool.wire_version > 1):
                raise
            for peer in peers:
                if peer.timed and not (peer.reference or self.pool.problem(peer.needs)):
                    with contextlib.suppress(Failure):
                        own = job | {"variant": peer.name}
                        answers = self.references.answers(
                            own, peer.build, self._spawn, standing_in=True
                        )
                        self.evidence.figures["checked_against"] = peer.name
                        return answers
            raise

    def _spawn(self, interpreted: bool = False, parent: Parent | None = None) -> Callee:
        if self.planned.ranks:
            return self.pool.ranks(self.planned.ranks, self.timeout)
        return self.pool.worker(self.timeout, interpreted=interpreted, parent=parent)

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
            figures, most_eager = self.evidence.figures, self.evidence.figures.get("eager_modules")
            figures |= reply.get("figures", {})
            if most_eager:  # The worst of any process.
                figures["eager_modules"] = max(most_eager, figures["eager_modules"])
        most, recompiles = self.variant.max_recompiles, self.evidence.counts.get("recompiles", 0)
        if most is not None and recompiles > most:
            raise Failure("error", f"{recompiles} recompile(s); it declares at most {most}")
        return reply

    def _keep_counts(self, counts: Message) -> None:
        if counts and counts["graphs"] >= self.evidence.counts.get("graphs", 0):
            self.evidence.counts = counts


def _not_probed(cause: Exception) -> Failure:
    return Failure(
        "error",
        f"it may store its answers, because it could not be tried on altered copies of its batches "
        f"({cause}). Yield batches that `copy.deepcopy` can copy, and validate their values in "
        "`@scenario.batches`, not in the step",
    )


def effort_for(arms: Sequence[Arm]) -> Effort:
    return arms[0].planned.effort.paced(sum(arm.cold_seconds for arm in arms if arm.has_time))


def baseline_of(arms: Sequence[Arm]) -> Arm | None:
    """The scenario's own, or the next peer if that cannot run here."""
    by_name = {arm.variant.name: arm for arm in arms}
    first, *peers = (by_name.get(v.name) for v in arms[0].planned.scenario.baseline_and_peers())
    if first is None or first.has_time:
        return first
    if first.evidence.failure and first.evidence.failure.status == "unsupported":
        return next((p for p in peers if p and p.has_time and not p.evidence.fallbacks), None)
    return None
