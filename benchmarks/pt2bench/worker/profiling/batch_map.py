"""The map of one batch's step: which part each operator and each gap belongs to."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pt2bench.environment.torch_profiles import Event
from pt2bench.parts import Part
from pt2bench.worker.profiling.timeline import operators_in


@dataclass
class Totals:
    """Of some profiled steps, by part."""

    nanoseconds: dict[Part, float] = field(default_factory=lambda: defaultdict(float))
    events: dict[Part, float] = field(default_factory=lambda: defaultdict(float))
    """Each has added the profiler's cost to the time."""

    def add(self, part: Part, nanoseconds: float, events: float) -> None:
        self.nanoseconds[part] += nanoseconds
        self.events[part] += events


@dataclass
class BatchMap:
    names: list[str]
    """Of the operators, in order."""
    parts: list[Part]
    shapes: list[str]
    gaps: list[dict[Part, float]]
    """The shares of the time before each operator, and then of that after the last."""
    at_peak: Counter[Part]
    """The bytes that each part holds when the step holds most."""

    def charge(self, totals: Totals, step: Event, events: Sequence[Event]) -> None:
        """Add a later run of the step. What the map does not have is left out, as unexplained."""
        operators = operators_in(events)
        places = self._places_of([operator.event.name for operator in operators])
        gap_start = step.start
        for number, (event, inner_events, events_before) in enumerate(operators):
            if number in places:
                # Half of what an event costs falls inside it, and half around it.
                self._charge_gap(
                    totals, places[number], event.start - gap_start, events_before + 0.5
                )
                totals.add(self.parts[places[number]], event.end - event.start, inner_events + 0.5)
            gap_start = event.end
        self._charge_gap(totals, len(self.names), step.end - gap_start, events=0.5)

    def _charge_gap(self, totals: Totals, place: int, nanoseconds: int, events: float) -> None:
        for part, share in self.gaps[place].items():
            totals.add(part, share * nanoseconds, share * events)

    def _places_of(self, names: list[str]) -> dict[int, int]:
        """Return each operator's place in the map. A step need not do the same each time."""
        if names == self.names:
            return {number: number for number in range(len(names))}
        places: dict[int, int] = {}
        for here, there, count in difflib.SequenceMatcher(
            None, names, self.names
        ).get_matching_blocks():
            places |= {here + later: there + later for later in range(count)}
        return places
