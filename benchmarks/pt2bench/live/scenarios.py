"""Scenarios whose steps are built from the parts of a parcel."""

import enum
import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pt2bench.live.label import INPUTS
from pt2bench.scenario import Observed, Scenario, Step, param

_stream: list[Any] = []
"""The batches that this worker's steps are given."""


@dataclass(frozen=True)
class Case:
    inputs: str = param("", "the dtypes and shapes of the inputs")
    backend: str = param("inductor", derived=True)


def _load(part: str, shared: Mapping[Any, Any] | None = None) -> Any:
    from pt2bench.live.parcel import opened  # It imports torch, and the driver may not have.

    return opened().load(part, shared)


@functools.cache
def scenario_in(part: str) -> Scenario[Any]:
    return _load(part)


@dataclass(frozen=True)
class EntryBuild:
    """Builds the step of an entry of `compare`, from a new copy of the entry."""

    part: str
    modes: Any
    """The caller's `torch_settings.Modes`, if it has imported torch."""

    def __call__(self, case: Case) -> Step:
        function = _load(self.part, parts_of(_stream))

        def step(batch: Any) -> Any:
            if type(batch) is dict:
                return function(**batch)
            return function(*batch)

        return step if self.modes is None else self.modes.around(step)


@dataclass(frozen=True)
class VariantBuild:
    """Builds a step of the user's own scenario, from a new copy of the function that does."""

    part: str
    modes: Any

    def __call__(self, case: Any) -> Step:
        step = Observed.of(_load(self.part)(case))
        return step if self.modes is None else replace(step, run=self.modes.around(step.run))


def comparison(name: str, case: Case) -> Scenario[Case]:
    """Return the scenario of a `compare`, to which its entries are still to be added."""
    scenario = Scenario("compare", Case, presets={"quick": {name: case}})
    scenario.batches(_inputs)
    scenario.note_stream = _note_stream
    return scenario


def _inputs(case: Case) -> list[Any]:
    return _load(INPUTS)


def _note_stream(batches: Sequence[Any]) -> None:
    _stream[:] = batches


def parts_of(calls: list[Any]) -> dict[Any, Any]:
    """Return, by place, the objects in the inputs that an entry could hold too."""
    if "torch" not in sys.modules:
        return {}
    from pt2bench import answers

    found = {}
    for place, part, _ in answers.walk(calls):
        if place and not isinstance(part, (*answers.PLAIN, *answers.CODE, tuple, enum.Enum)):
            found[place] = part
    return found
