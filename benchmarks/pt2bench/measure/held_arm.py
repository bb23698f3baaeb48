"""An arm for a step that would compile anew in every build, as one with frozen weights does."""

import time

from pt2bench.measure.arm import WARM_GENERATION, Arm
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.references import References
from pt2bench.scenario import Variant


class HeldArm(Arm):
    """One process builds and checks the step. Each generation is then a fork of it."""

    costly_generations = WARM_GENERATION
    """The last of them is held."""

    def start(self) -> float:
        compile_s = 0.0
        if self._parent is None:
            compile_s = self._build()
            too_soon = self._generations_done + 1 < self.costly_generations
            if too_soon or not (self.timed and self._become_parent("hold", since_wire=3)):
                return compile_s
        began = time.monotonic()
        self._worker = self._spawn(parent=self._parent)
        self._call("take_over")
        self.set_up_seconds = time.monotonic() - began
        return compile_s

    def _build(self) -> float:
        return super().start()

    def _is_worth_retiring(self, generation: int) -> bool:
        return False


def arm_for(planned: PlannedCase, variant: Variant, references: References) -> Arm:
    kind = HeldArm if planned.scenario.is_built_once(planned.named.case) else Arm
    return kind(planned, variant, references)
