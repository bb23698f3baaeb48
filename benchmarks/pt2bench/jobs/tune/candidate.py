"""A plan as a contestant. It runs from the very file that the user would be given."""

import hashlib
from dataclasses import replace

from pt2bench.measure.held_arm import HeldArm
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.references import References
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.processes.handles import Failure
from pt2bench.processes.wire import Message


class Candidate(HeldArm):
    costly_generations = 1

    def __init__(
        self, planned: PlannedCase, references: References, plan: Plan, name: str, source: str
    ) -> None:
        self._runs_as = "eager" if name == Regions.NONE else "plan"
        variant = planned.scenario.variants[self._runs_as]
        super().__init__(planned, replace(variant, name=name, compiled=plan.compiles), references)
        self.plan, self.name, self.source = plan, name, source
        self.digest = hashlib.sha256(source.encode()).hexdigest()
        self.file = references.folder / f"plan-{self.digest}" / "plan.py"
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_bytes(source.encode())
        self.shares_cache_with = self
        self.why = ""
        """The evidence that it was tried on."""
        self.varying: list[str] = []
        self.broken_classes: list[str] = []
        self.live_bytes = 0
        self.culprits: list[str] = []

    @property
    def compile_seconds(self) -> float:
        return self.evidence.compile_seconds[0] or 0.0

    @property
    def cache_name(self) -> str:
        return self.shares_cache_with.digest

    def job(self) -> Message:
        job: Message = super().job() | {"variant": self._runs_as}
        if self._runs_as == "plan":
            job["fields"]["plan"] = str(self.file)
        return job

    def failure_status(self) -> str | None:
        """Only build and check it."""
        self.costly_generations = 2
        try:
            self.start()
            self.finish()  # Some faults show only on new inputs, which come last.
        except Failure as failure:
            return failure.status
        finally:
            self.close()
        return None

    def _build(self) -> float:
        compile_s = super()._build()
        if not self.evidence.step_seconds:
            clues = self._call("clues")
            self.varying, self.live_bytes = clues["varying"], clues["live_bytes"]
            self.broken_classes = clues["broken"]
        return compile_s
