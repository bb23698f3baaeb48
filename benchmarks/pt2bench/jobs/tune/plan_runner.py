"""Runs one plan, from the very file that the user would be given."""

import hashlib
import time
from dataclasses import replace

from pt2bench import protocol
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.quality import Loss
from pt2bench.measure.references import References
from pt2bench.measure.runner import COMPILING_ROUNDS, Reuse, Runner
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.processes.handles import Callee, Failure
from pt2bench.protocol import ReplyT, RequestFor

# What a start with filled caches takes, as a share of a cold one.
WARM_SHARE = 0.4


class PlanRunner(Runner):
    def __init__(
        self, planned: PlannedCase, references: References, plan: Plan, name: str, source: str
    ) -> None:
        self._runs_as = "eager" if name == Regions.NONE else "plan"
        variant = replace(
            planned.scenario.variants[self._runs_as],
            name=name,
            compiled=plan.compiles,
            lossy_if=lambda case: plan.is_lossy,
        )
        super().__init__(planned, variant, references, Reuse.BUILT_STEP)
        self.building_rounds = 1  # A search has no time to spare for a warm compile.
        self.wants_diagnostics = True

        self.plan = plan
        self.name = name
        self.source = source
        self.digest = hashlib.sha256(source.encode()).hexdigest()
        self.file = references.folder / f"plan-{self.digest}" / "plan.py"
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_bytes(source.encode())
        self.shares_cache_with = self
        self.why = ""
        """The reason for which it was tried."""
        self.culprits: list[str] = []
        self.round_seconds = 0.0
        """What its latest round took."""

        self.objection: str | None = None
        """Why it cannot be chosen, though it has a time."""
        self.needs_proof = False
        """Whether it has yet to pass on fresh inputs, or at the ends of its ranges."""
        self.fresh_loss: Loss | None = None

    @property
    def compile_seconds(self) -> float:
        return self.measurements.compile_seconds[0] or 0.0

    @property
    def seconds_to_rebuild(self) -> float:
        """Roughly what its next round takes beyond `round_seconds`."""
        return WARM_SHARE * self.cold_seconds if self.is_about_to_compile else 0.0

    @property
    def diagnostics(self) -> protocol.Diagnostics:
        nothing = protocol.Diagnostics(varying=[], broken_classes=[], live_bytes=0)
        return self.measurements.diagnostics or nothing

    def cache_name(self) -> str:
        return self.shares_cache_with.digest

    def job(self) -> protocol.JobSpec:
        job = replace(super().job(), variant=self._runs_as)
        if self._runs_as == "plan":
            job = replace(job, fields=job.fields | {"plan": str(self.file)})
        if self._runs_as == "plan" and not self.plan.is_lossy:
            job = replace(job, fields=job.fields | {"quality": None})
        return job

    def start(self) -> float:
        self.round_seconds = 0.0
        return super().start()

    def check_in(self, worker: Callee, request: RequestFor[ReplyT]) -> ReplyT:
        began = time.monotonic()
        reply = super().check_in(worker, request)
        self.round_seconds += time.monotonic() - began
        return reply

    def require_quality(self) -> None:
        """Keep its time whatever it loses, so that speed can be set against quality."""

    def ask(self, request: RequestFor[ReplyT], answers: str | None = None) -> ReplyT:
        """Send one request to a new worker with the built step. It may check against `answers`."""
        round_seconds = self.round_seconds
        try:
            self.start()
            assert self._worker is not None
            place = answers or str(self.measurements.answers)
            return self.references.call(self._worker, request, place, self.spawn)
        finally:
            self.end_worker()
            self.round_seconds = round_seconds

    def failure_status(self) -> str | None:
        """Build and check the plan without timing it, and return how it fails, if it does."""
        # So that its first worker does not become a parent.
        self.building_rounds = COMPILING_ROUNDS
        try:
            self.start()
            self.finish()  # Some faults show only on new inputs, which come last.
        except Failure as failure:
            return failure.status
        finally:
            self.close()
        return None
