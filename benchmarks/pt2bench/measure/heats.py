"""Generations whose field changes, so that two arms share only some of them."""

import math
import statistics
from collections.abc import Iterable

from pt2bench.measure.arm import Arm

SWEEPS = 50


class Heats:
    def __init__(self) -> None:
        self._heats: list[dict[Arm, float]] = []

    def record(self, arms: Iterable[Arm]) -> None:
        """Those that have just finished a generation together."""
        if heat := {arm: arm.evidence.step_seconds[-1] for arm in arms}:
            self._heats.append(heat)

    def times(self, arm: Arm, beside: Arm | None = None) -> list[float]:
        return [heat[arm] for heat in self._heats if arm in heat and (beside or arm) in heat]

    def levels(self) -> dict[Arm, float]:
        """Each arm's step time with the heats' own speeds taken out, by least squares on logs."""
        logs = [{arm: math.log(seconds) for arm, seconds in heat.items()} for heat in self._heats]
        level: dict[Arm, float] = {}
        drift = [0.0] * len(logs)
        for _ in range(SWEEPS):
            for arm in {arm for heat in logs for arm in heat}:
                own = (heat[arm] - by for heat, by in zip(logs, drift, strict=True) if arm in heat)
                level[arm] = statistics.fmean(own)
            drift = [statistics.fmean(x - level[arm] for arm, x in heat.items()) for heat in logs]
        return {arm: math.exp(x + statistics.fmean(drift)) for arm, x in level.items()}
