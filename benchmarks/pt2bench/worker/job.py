"""What a worker was asked to run."""

import dataclasses
import functools
import json
import os
from pathlib import Path
from typing import Any

from pt2bench.answers import Place
from pt2bench.cases import restore_case
from pt2bench.data import shared
from pt2bench.errors import InputError, Unsupported
from pt2bench.registry import load_scenario
from pt2bench.scenario import SCRATCH_VARIABLE, current_device
from pt2bench.worker import collectives, new_inputs, streams
from pt2bench.worker.new_inputs import NewStream
from pt2bench.worker.passes import seed

ANOTHER_SEED = 1_000_003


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
        self._stream = stream
        self.batches: list[Any] = streams.made_once(
            own_copy(stream), lambda: self._draw(collectives.rank())
        )
        self._move(self.batches)

    def new_stream(self) -> NewStream | None:
        """Return inputs that the step has never seen, if every rank has some."""
        new = streams.made_once(own_copy(f"{self._stream}-new"), self._make_new_stream)
        if collectives.largest(new is None):
            return None
        self._move(new.batches)
        return new

    def _make_new_stream(self) -> NewStream | None:
        rank, takes_any_input = collectives.rank(), self.scenario.takes_any_input
        as_made = streams.made_once(own_copy(self._stream), lambda: self._draw(rank))
        draw_again = functools.partial(self._draw, ANOTHER_SEED + rank)
        if collectives.is_joined():  # A rank that refused altered inputs would end the whole group.
            return new_inputs.drawn_stream(as_made, draw_again, takes_any_input)
        return new_inputs.new_stream(as_made, draw_again, takes_any_input, current_device())

    @property
    def knows_host_inputs(self) -> bool:
        return own_copy(f"{self._stream}-host").exists()

    def keep_on_host(self, places: list[Place]) -> None:
        """Have later jobs leave these parts of each batch where they are."""
        own_copy(f"{self._stream}-host").write_text(json.dumps(places))

    def _draw(self, with_seed: int) -> list[Any]:
        assert self.scenario.make_batches is not None
        seed(with_seed)
        batches = list(self.scenario.make_batches(self.case))
        if not batches:
            raise InputError(f"scenario '{self.scenario.name}' yielded no batches")
        return batches

    def _move(self, batches: list[Any]) -> None:
        if current_device() != "cpu":
            file = own_copy(f"{self._stream}-host")
            on_host = json.loads(file.read_bytes()) if file.exists() else []
            streams.move(batches, current_device(), set(map(tuple, on_host)))
