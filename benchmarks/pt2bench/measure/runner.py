"""Drives one variant of one case, on one side, through a new worker in each round."""

import dataclasses
import enum
import functools
import math
import secrets
import time
from pathlib import Path

from pt2bench import protocol
from pt2bench.errors import InputError
from pt2bench.measure.measurements import Measurements
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.quality import Loss, percent
from pt2bench.measure.references import References
from pt2bench.measure.turns import Turn, calm_turn
from pt2bench.processes.handles import Callee, Failure, Parent, Worker
from pt2bench.protocol import ReplyT, RequestFor
from pt2bench.scenario import Variant

# The first round compiles with empty caches, and the second with filled ones.
COMPILING_ROUNDS = 2
QUICK_BUILD_SECONDS = 0.03
MOST_VOIDED_IN_A_ROW = 12


class Reuse(enum.Enum):
    """What a variant's later workers inherit from an earlier one, which becomes their parent."""

    NOTHING = enum.auto()
    """Not even a cache, so that each round gives a cold compile time."""
    COMPILED_CODE = enum.auto()
    BUILT_STEP = enum.auto()
    """For a step that is slow to build, or that compiles anew in every build, as a frozen one."""


class Runner:
    def __init__(
        self,
        planned: PlannedCase,
        variant: Variant,
        references: References,
        reuse: Reuse | None = None,
    ) -> None:
        self.planned = planned
        self.variant = variant
        self.references = references
        self.pool = references.pool
        self.measurements = Measurements(planned.scenario.version)
        self.timeout = planned.budget.timeout
        self.deadline = math.inf
        """When the workers that it starts from now on time out, at the latest."""
        self.reuse = reuse or _usual_reuse(planned)
        self.building_rounds = COMPILING_ROUNDS
        """With a built parent, the first rounds, which build the step. The last one's is kept."""
        self.label = variant.name
        self.wants_diagnostics = False

        self.case = planned.named.case
        self.interpreted = False
        if variant.interpreted is not None and not self.pool.device.runs_triton:
            self.case = variant.interpreted(self.case)
            self.interpreted = True
        self.timed = variant.timed and not self.interpreted

        self.cold_seconds = 0.0
        """What the first round cost before its timing."""
        self.rough_step_seconds = 0.0
        self._worker: Callee | None = None
        self._parent: Parent | None = None
        self._parent_worker: Worker | None = None
        self._parent_is_proven = False
        self._is_slow_to_build = False
        self._rounds_of_earlier_replicates = 0

    @property
    def has_time(self) -> bool:
        return self.timed and self.measurements.failure is None

    @property
    def is_about_to_compile(self) -> bool:
        return self.variant.compiled and self._parent is None

    @property
    def _rounds_done(self) -> int:
        return len(self.measurements.timings) - self._rounds_of_earlier_replicates

    def job(self) -> protocol.JobSpec:
        fields = dataclasses.fields(self.case)
        return protocol.JobSpec(
            source=self.planned.source,
            fields=dataclasses.asdict(self.case),
            at_default=[one.name for one in fields if getattr(self.case, one.name) == one.default],
            variant=self.variant.name,
            stream=self.references.stream(self.case),
            tolerance=self.planned.tolerance,
        )

    def cache_name(self) -> str:
        if self.reuse is Reuse.NOTHING:
            return secrets.token_hex(8)
        return str(list(self.planned.scenario.variants).index(self.variant.name))

    def start(self) -> float:
        """Get a new worker with a checked step, ready for its turns. Return its compile time."""
        if self.reuse is Reuse.BUILT_STEP:
            return self._start_with_built_step()
        started = None
        if self._parent is not None:
            started = self._build_from_warm_parent()
        if started is None:
            started = self._build()
        return self._note_start(started)

    def _start_with_built_step(self) -> float:
        compile_seconds = 0.0
        if self._parent is None:
            compile_seconds = self._note_start(self._build())
            is_last_build = self._rounds_done + 1 >= self.building_rounds
            if self.timed and is_last_build:
                self._make_parent(keep_step=True)
        if self._parent is not None:
            self._worker = self.spawn(parent=self._parent)
            self._call(protocol.TakeOverStep())
        return compile_seconds

    def _build_from_warm_parent(self) -> protocol.Started | None:
        """Return None if the first such worker shows that a process cannot build the step twice.

        The step may keep state in a module, or compile again. Either would happen in every such
        worker, so a wrong answer that does not repeat is the variant's own fault.
        """
        if self._parent_is_proven:
            return self._build(self._parent)
        counts = self.measurements.counts
        figures = dict(self.measurements.figures)
        first = self._try_to_build_from_parent()
        if isinstance(first, protocol.Started) and not first.compile_seconds:
            self._parent_is_proven = True
            return first
        was_wrong = isinstance(first, Failure) and first.status == "wrong"
        if was_wrong and isinstance(self._try_to_build_from_parent(), protocol.Started):
            assert isinstance(first, Failure)
            raise first
        self.measurements.counts = counts
        self.measurements.figures = figures
        self.close()
        return None

    def _try_to_build_from_parent(self) -> protocol.Started | Failure:
        try:
            return self._build(self._parent)
        except Failure as failure:
            self.end_worker()
            return failure

    def _build(self, parent: Parent | None = None) -> protocol.Started:
        request = dataclasses.replace(
            self._new_worker(parent),
            timed=self.timed,
            thorough=self._rounds_done == 0,
            wants_diagnostics=self.wants_diagnostics and not self.measurements.timings,
        )
        began = time.monotonic()
        learning_before = self.references.learning_seconds
        started = self._call(request)
        learning = self.references.learning_seconds - learning_before
        seconds = time.monotonic() - began - learning
        self._note_work(started)

        self.cold_seconds = self.cold_seconds or seconds
        return started

    def _note_start(self, started: protocol.Started) -> float:
        if started.threads != self.pool.threads and not self.planned.ranks:
            self.measurements.figures["threads"] = started.threads
        self.measurements.add_start(started)
        compile_seconds = started.compile_seconds or 0.0
        self._is_slow_to_build = compile_seconds > 0 or started.build_seconds > QUICK_BUILD_SECONDS
        return compile_seconds

    def take_turn(self, request: protocol.TakeTurn) -> Turn:
        turn, retakes = calm_turn(functools.partial(self._turn_without_compiling, request))
        self.measurements.retaken_turns += retakes
        return turn

    def _turn_without_compiling(self, request: protocol.TakeTurn) -> Turn:
        for _ in range(MOST_VOIDED_IN_A_ROW):
            taken = self._call(request)
            if taken.step_seconds is not None:
                self.measurements.add_turn(taken)
                return Turn(max(taken.step_seconds, 1e-9), taken.waited)
            self.measurements.voided_turns += 1
        raise Failure("error", "it keeps compiling after warm-up, so no sample was valid")

    def finish(self) -> None:
        """Check the step once more, and end its worker or make that the parent of later ones."""
        is_first_round = not self.measurements.timings
        finished = self._call(protocol.Finish(inspect=is_first_round))
        self._note_work(finished)
        self.measurements.add_finish(finished)
        if is_first_round and self.variant.lossy_if(self.case):
            examples = self.references.examples(self.job(), self.spawn)
            self.measurements.loss = Loss(self._call_unrecorded(protocol.MeasureLosses(examples)))
            self.require_quality()
        if is_first_round:
            self._refuse_stored_answers()

        is_last_compiling_round = self._rounds_done + 1 == COMPILING_ROUNDS
        if self.reuse is Reuse.COMPILED_CODE and is_last_compiling_round and self._is_slow_to_build:
            self._make_parent(keep_step=False)
        if isinstance(self._worker, Worker):
            self._worker.kill()  # It is reaped later, so that its memory is freed meanwhile.
        else:
            self.end_worker()

    def require_quality(self) -> None:
        loss = self.measurements.loss
        max_loss = self.case.max_loss
        if loss is not None and max_loss is not None and loss.is_beyond(max_loss):
            lost = percent(loss.interval.centre)
            raise Failure("wrong", f"it loses {lost}, and --max-loss is {max_loss:g}")

    def _refuse_stored_answers(self) -> None:
        try:
            sign = self._call_unrecorded(protocol.LookForStoredAnswers()).problem
        except (Failure, InputError):  # The altered inputs may be to blame.
            sign = self._look_gently_for_stored_answers()
        if sign:
            raise Failure(
                "error",
                f"it stores its answers, so its time would not be that of the work: {sign}",
            )

    def _look_gently_for_stored_answers(self) -> str | None:
        """Use a new worker, because bad inputs may have ended the last one or its device."""
        self.end_worker()
        request = dataclasses.replace(self._new_worker(), thorough=False)
        self._call_unrecorded(request)
        try:
            return self._call_unrecorded(protocol.LookForStoredAnswers(gently=True)).problem
        except (Failure, InputError) as error:
            raise Failure(
                "error",
                "it may store its answers, because it could not be tried on altered copies of its "
                f"batches ({error}). Yield batches that `copy.deepcopy` can copy, and validate "
                "their values in `@scenario.batches`, not in the step",
            ) from error

    def fail(self, failure: Failure) -> None:
        """Record a failure, or the reference's own if that is to blame for a wrong answer."""
        self.close()
        self.measurements.failure = failure
        if failure.status == "wrong" and self.measurements.answers is not None:
            disagreement = self.references.disagreement(self.measurements.answers, self.spawn)
            if disagreement is not None:
                self.measurements.failure = disagreement

    def save_profile(self, folder: Path) -> None:
        """Profile the step in one more process, so that tracing touches no figure."""
        try:
            start = self._new_worker()
            self._call_unrecorded(protocol.Profile(start, str(folder.resolve())))
        finally:
            self.close()

    def start_new_replicate(self) -> None:
        """Keep the measurements, but give later workers a new server, pages and compile."""
        self.close()
        self.references.renew()
        self.pool.renew()
        self._rounds_of_earlier_replicates = len(self.measurements.timings)

    def end_worker(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def close(self) -> None:
        self.end_worker()
        if self._parent_worker is not None:
            self._parent_worker.close()
        self._parent_worker = None
        self._parent = None

    def _make_parent(self, keep_step: bool) -> None:
        """Turn the present worker into the parent of later ones, if it can fork and fits."""
        worker = self._worker
        if self.planned.ranks or not self.pool.device.survives_fork:
            return
        assert isinstance(worker, Worker)
        # A kept step is in memory twice, in the parent and in its fork, and so is each rival's.
        copies = 2 * len(self.planned.variants)
        if keep_step and copies * worker.own_bytes > self.pool.device.free_bytes():
            return
        self._parent = worker.as_parent(keep_step)
        if self._parent is not None:
            self._parent_worker = worker
            self._worker = None

    def _new_worker(self, parent: Parent | None = None) -> protocol.Start:
        """Fork a worker, and return the request that would start it."""
        needs = self.planned.needs(self.variant, self.pool.device)
        problem = self.planned.skipped or self.pool.problem(needs)
        if problem:
            raise Failure("unsupported", problem)
        job = self.job()
        answers = self._right_answers(job)
        self._worker = self.spawn(self.interpreted, parent)
        if self.variant.compiled and not self.pool.device.survives_fork:
            self._worker.call(protocol.WarmUpCompiler(self.planned.backend))
        return protocol.Start(job, answers, cache=self.references.cache(self.cache_name()))

    def _right_answers(self, job: protocol.JobSpec) -> str:
        scenario = self.planned.scenario
        answers = self.references.answers_for(scenario, self.variant, job, self.spawn)
        # Ranks cannot stop one at a time to wait for it, and a GPU may lack room beside the steps.
        if self.planned.ranks or not self.pool.device.shares_memory:
            self.references.learn_rounding(answers.place, self.spawn)
        self.measurements.answers = answers.place
        self.measurements.bytes_moved = answers.bytes_moved
        self.measurements.flops = answers.flops
        if answers.stand_in is not None:
            self.measurements.figures["checked_against"] = answers.stand_in
        return answers.place

    def spawn(self, interpreted: bool = False, parent: Parent | None = None) -> Callee:
        if self.planned.ranks:
            return self.pool.ranks(self.planned.ranks, self.timeout)
        worker = self.pool.worker(self.timeout, interpreted=interpreted, parent=parent)
        worker.deadline = self.deadline
        return worker

    def _call(self, request: RequestFor[ReplyT]) -> ReplyT:
        try:
            return self._call_unrecorded(request)
        except Failure as failure:
            if failure.status != "unsupported":
                self.measurements.add_counts(failure.counts)
            raise

    def _call_unrecorded(self, request: RequestFor[ReplyT]) -> ReplyT:
        assert self._worker is not None
        return self.check_in(self._worker, request)

    def check_in(self, worker: Callee, request: RequestFor[ReplyT]) -> ReplyT:
        """Send any worker a request that may need the rounding of this variant's reference."""
        assert self.measurements.answers is not None
        return self.references.call(worker, request, self.measurements.answers, self.spawn)

    def _note_work(self, reply: protocol.Started | protocol.Finished) -> None:
        self.measurements.add_counts(reply.counts)
        if not self.interpreted:  # A reduced case's figures are not those of this row's case.
            self.measurements.add_figures(reply.figures)
        recompiles = self.measurements.recompiles
        most = self.variant.max_recompiles
        if most is not None and recompiles > most:
            raise Failure("error", f"{recompiles} recompile(s); it declares at most {most}")


def _usual_reuse(planned: PlannedCase) -> Reuse:
    if planned.scenario.is_built_once(planned.named.case):
        return Reuse.BUILT_STEP
    return Reuse.COMPILED_CODE
