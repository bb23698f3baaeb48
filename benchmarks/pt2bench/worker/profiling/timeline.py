"""Cuts a profile into steps, and each step into operators and the gaps between them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pt2bench.environment.torch_profiles import (
    BACKWARD_EVENT,
    COMPILED_BACKWARD_EVENT,
    GUARDS_EVENT,
    Event,
)

STEP = "pt2bench step"


class Operator(NamedTuple):
    """An outermost one. What it calls is part of it."""

    event: Event
    inner_events: int
    events_before: int
    """Those in the gap before it, which only group other events."""


def steps_in(events: Sequence[Event]) -> Iterator[tuple[Event, list[Event]]]:
    """Yield each marked step, with the events in it."""
    starts = [number for number, event in enumerate(events) if event.name == STEP]
    for first, end in zip(starts, [*starts[1:], len(events)], strict=True):
        step = events[first]
        yield step, [event for event in events[first + 1 : end] if event.start < step.end]


def operators_in(events: Sequence[Event]) -> list[Operator]:
    operators = []
    number = 0
    events_before = 0
    while number < len(events):
        event = events[number]
        number += 1
        if not _is_an_operator(event.name):
            events_before += 1
            continue
        first_inner = number
        while number < len(events) and events[number].start < event.end:
            number += 1
        operators.append(Operator(event, number - first_inner, events_before))
        events_before = 0
    return operators


def _is_an_operator(name: str) -> bool:
    if name.startswith(BACKWARD_EVENT):
        return name != COMPILED_BACKWARD_EVENT
    return name == GUARDS_EVENT or ("::" in name and " " not in name)
