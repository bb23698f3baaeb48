"""Runs one plan, from the very file that the user would be given."""

import hashlib
from dataclasses import replace

from pt2bench import protocol
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.references import References
from pt2bench.measure.runner import COMPILING_ROUNDS, Reuse, Runner
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.processes.handles import Failure


class PlanRunner(Runner):
    def __init__(
        self, planned: PlannedCase, references: References, plan: Plan, name: str, source: str
    ) -> None:
        self._runs_as = "eager" if name == Regions.NONE else "plan"
        variant = planned.scenario.variants[self._runs_as]
        variant = replace(variant, name=name, compiled=plan.compiles)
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

    @property
    def compile_seconds(self) -> float:
        return self.measurements.compile_seconds[0] or 0.0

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
        return job

    def failure_status(self) -> str | None:
        """Build and check the plan without timing it, and return how it fails, if it does."""
        self.building_rounds = (
            COMPILING_ROUNDS  # So that its first worker does not become a parent.
        )
        try:
            self.start()
            self.finish()  # Some faults show only on new inputs, which come last.
        except Failure as failure:
            return failure.status
        finally:
            self.close()
        return None
