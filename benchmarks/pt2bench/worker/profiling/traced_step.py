"""Makes a batch's map from the events of a step that the tracer followed."""

import bisect
from collections import Counter
from collections.abc import Sequence

from pt2bench.environment.torch_profiles import (
    BACKWARD_EVENT,
    COMPILED_BACKWARD_EVENT,
    MEMORY_EVENT,
    Event,
)
from pt2bench.parts import Part
from pt2bench.worker.profiling.batch_map import BatchMap
from pt2bench.worker.profiling.labels import Forward, Labeller, shapes_of
from pt2bench.worker.profiling.timeline import operators_in
from pt2bench.worker.profiling.tracer import MARK, Place


class TracedStep:
    def __init__(self, events: Sequence[Event], places: list[Place], labeller: Labeller) -> None:
        self._labeller = labeller
        self._places = places
        self._marks = [event for event in events if event.name == MARK]
        self._mark_starts = [mark.start for mark in self._marks]
        self._memory = [event for event in events if event.name == MEMORY_EVENT]
        others = [event for event in events if event.name not in (MARK, MEMORY_EVENT)]
        self._operators = [operator.event for operator in operators_in(others)]
        self._operator_starts = [operator.start for operator in self._operators]
        self._compiled_backwards = [one for one in others if one.name == COMPILED_BACKWARD_EVENT]
        self._backward_starts = [event.start for event in self._compiled_backwards]
        self._forwards = self._find_forwards(others)

    def to_map(self) -> BatchMap:
        parts = [self._part_of(operator) for operator in self._operators]
        return BatchMap(
            names=[operator.name for operator in self._operators],
            parts=parts,
            shapes=[self._shapes_of(operator) for operator in self._operators],
            gaps=self._gaps(),
            at_peak=self._held_at_peak(parts),
        )

    def _place_at(self, time: int) -> Place:
        marks_before = bisect.bisect_right(self._mark_starts, time)
        return self._places[marks_before - 1] if marks_before else Place()

    def _operator_at(self, time: int) -> int | None:
        number = bisect.bisect_right(self._operator_starts, time) - 1
        return number if number >= 0 and time <= self._operators[number].end else None

    def _in_backward_of(self, time: int) -> Forward | None:
        """Return the call of the compiled graph whose backward pass is running, if one is."""
        number = bisect.bisect_right(self._backward_starts, time) - 1
        if number < 0 or time > self._compiled_backwards[number].end:
            return None
        return self._forwards.get(self._compiled_backwards[number].node, Forward(Place(), ""))

    def _find_forwards(self, events: Sequence[Event]) -> dict[int, Forward]:
        """An event has the number of the next node, so the last with a number made that node."""
        makers = {}
        backward_end = 0
        for event in events:
            if event.name.startswith(BACKWARD_EVENT):
                backward_end = max(backward_end, event.end)
            elif event.start > backward_end:
                makers[event.node] = event
        makers.pop(-1, None)
        return {
            node: Forward(self._place_at(event.start), shapes_of(event))
            for node, event in makers.items()
        }

    def _part_of(self, operator: Event) -> Part:
        if operator.name.startswith(BACKWARD_EVENT):
            return self._labeller.backward_node(operator, self._forwards.get(operator.node))
        place = self._place_at(operator.start)
        return self._labeller.operator(operator.name, place, self._in_backward_of(operator.start))

    def _shapes_of(self, operator: Event) -> str:
        if not operator.name.startswith(BACKWARD_EVENT):
            return shapes_of(operator)
        forward = self._forwards.get(operator.node)
        return "" if forward is None else forward.shapes

    def _gaps(self) -> list[dict[Part, float]]:
        """Share each gap among the places in it, by their times between the marks."""
        gaps: list[Counter[Part]] = [Counter() for _ in range(len(self._operators) + 1)]
        outer_marks = [mark for mark in self._marks if self._operator_at(mark.start) is None]
        busy = sorted([*outer_marks, *self._operators], key=lambda event: event.start)
        gap = 0
        for event, following in zip(busy, [*busy[1:], None], strict=True):
            if event.name != MARK:
                gap += 1
            part = self._labeller.between_operators(
                self._place_at(event.end), self._in_backward_of(event.end)
            )
            gaps[gap][part] += max(following.start - event.end, 1) if following else 1
        return [{part: time / one.total() for part, time in one.items()} for one in gaps]

    def _held_at_peak(self, parts: Sequence[Part]) -> Counter[Part]:
        in_use = peak = events_to_peak = 0
        changes = [event.allocation for event in self._memory]
        for number, (_, size) in enumerate(changes, start=1):
            in_use += size
            if in_use > peak:
                peak, events_to_peak = in_use, number
        held = {}
        for event, (address, size) in zip(self._memory[:events_to_peak], changes, strict=False):
            if size > 0:
                held[address] = (event.start, size)
            else:
                held.pop(address, None)
        by_part: Counter[Part] = Counter()
        for time, size in held.values():
            operator = self._operator_at(time)
            if operator is None:
                part = self._labeller.allocation(self._place_at(time), self._in_backward_of(time))
            else:
                part = parts[operator]
            by_part[part] += size
        return by_part
