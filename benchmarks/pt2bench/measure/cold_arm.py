"""An arm whose every generation compiles from nothing, so that compile times can be paired."""

import secrets

from pt2bench.measure.arm import Arm


class ColdArm(Arm):
    @property
    def cache_name(self) -> str:
        return secrets.token_hex(8)

    def _is_worth_retiring(self, generation: int) -> bool:
        return False
