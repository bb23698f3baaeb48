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
from pt2bench.protocol import JobSpec
from pt2bench.registry import load_scenario
from pt2bench.scenario import SCRATCH_VARIABLE, Scenario, current_device
from pt2bench.worker import collectives, new_inputs, streams
from pt2bench.worker.new_inputs import NewStream
from pt2bench.worker.passes import seed

ANOTHER_SEED = 1_000_003


def own_copy(place: str) -> Path:
    """Return this rank's copy of a file or folder in the scratch space."""
    path = Path(os.environ[SCRATCH_VARIABLE], f"{place}-rank{collectives.rank()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _known_fields(spec: JobSpec, scenario: Scenario[Any]) -> dict[str, Any]:
    """Return the fields that this side's scenario has. Its file may be older than the planner's."""
    known = {field.name for field in dataclasses.fields(scenario.case_type)}
    lacking = spec.fields.keys() - known - set(spec.at_default)
    if spec.variant not in scenario.variants:
        lacking.add(spec.variant)
    if lacking:
        raise Unsupported(f"this side's scenario has no {', '.join(sorted(lacking))}")
    return {name: value for name, value in spec.fields.items() if name in known}


def scenario_and_case(spec: JobSpec) -> tuple[Scenario[Any], Any]:
    seed()  # The file may draw random numbers as it is imported.
    scenario = load_scenario(spec.source)
    case = restore_case(scenario, _known_fields(spec, scenario))
    seed()
    return scenario, case


class Job:
    """One variant on one case."""

    def __init__(self, spec: JobSpec) -> None:
        self.scenario, self.case = scenario_and_case(spec)
        self.variant = self.scenario.variants[spec.variant]
        self.tolerance: Any = spec.tolerance
        if self.tolerance is None:
            self.tolerance = self.scenario.tolerance_of(self.case)
        shared.use(own_copy(f"{spec.stream}-shared"))
        self._stream = spec.stream
        self.batches: list[Any] = streams.made_once(
            own_copy(spec.stream), lambda: self._draw(collectives.rank())
        )
        self._move(self.batches)
        self.scenario.note_stream(self.batches)

    def new_stream(self) -> NewStream | None:
        """Return inputs that the step has never seen, if every rank has some."""
        new = streams.made_once(own_copy(f"{self._stream}-new"), self._make_new_stream)
        if collectives.largest(new is None):
            return None
        self._move(new.batches)
        return new

    def _make_new_stream(self) -> NewStream | None:
        rank = collectives.rank()
        takes_any_input = self.scenario.takes_any_input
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
