"""What a worker was asked to run."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from pt2bench.answers import tensors
from pt2bench.cases import restore_case
from pt2bench.data import shared
from pt2bench.errors import Unsupported
from pt2bench.registry import load_scenario
from pt2bench.scenario import SCRATCH_VARIABLE, current_device
from pt2bench.worker import collectives
from pt2bench.worker.reference import load_stream, seed


def own_copy(place: str) -> Path:
    """This rank's copy of a file or folder in the scratch space."""
    path = Path(os.environ[SCRATCH_VARIABLE], f"{place}-rank{collectives.rank()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


class Job:
    """One variant on one case."""

    def __init__(
        self,
        source: str,
        fields: dict[str, Any],
        at_default: list[str],
        variant: str,
        stream: str,
        tolerance: float | None = None,
    ) -> None:
        seed()  # The file may draw random numbers as it is imported.
        self.scenario = load_scenario(source)
        # Under `bench ab`, this may be an older copy of the scenario than the one that planned.
        unknown = fields.keys() - {
            field.name for field in dataclasses.fields(self.scenario.case_type)
        }
        if lacking := (unknown - set(at_default)) | ({variant} - self.scenario.variants.keys()):
            raise Unsupported(f"this side's scenario has no {', '.join(sorted(lacking))}")
        self.case = restore_case(self.scenario, {k: fields[k] for k in fields.keys() - unknown})
        self.variant = self.scenario.variants[variant]
        seed()
        self.tolerance = self.scenario.tolerance_of(self.case) if tolerance is None else tolerance
        shared.use(own_copy(f"{stream}-shared"))
        self.batches = load_stream(self.scenario, self.case, own_copy(stream))
        if current_device() != "cpu":
            for tensor in tensors(self.batches):  # In place, to reach those in a cache object.
                tensor.data = tensor.data.to(current_device())
