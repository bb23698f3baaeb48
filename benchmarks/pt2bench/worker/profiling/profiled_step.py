"""A checked step with its map, which can say how long each of its parts takes."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from pt2bench import protocol
from pt2bench.environment import layout, torch_profiles
from pt2bench.environment.devices import this_device
from pt2bench.environment.torch_profiles import Origin, Span
from pt2bench.errors import Unsupported
from pt2bench.parts import Part
from pt2bench.worker import threads
from pt2bench.worker.checked_step import CheckedStep
from pt2bench.worker.inputs import Input
from pt2bench.worker.profiling.batch_map import BatchMap, Totals
from pt2bench.worker.profiling.labels import Labeller
from pt2bench.worker.profiling.module_names import ModuleNames
from pt2bench.worker.profiling.timeline import STEP, steps_in
from pt2bench.worker.profiling.traced_step import TracedStep
from pt2bench.worker.profiling.tracer import Tracer

MOST_BATCHES = 8


class ProfiledStep:
    def __init__(self, checked: CheckedStep, kernels: Sequence[Sequence[Origin]]) -> None:
        self._checked = checked
        self._step = checked.timed_step
        self._inputs = checked.inputs[:: math.ceil(len(checked.inputs) / MOST_BATCHES)]
        self._generated_files = torch_profiles.mark_fused_kernels()
        self._names = ModuleNames()
        self._labeller = Labeller(self._names, kernels)
        self._maps: list[BatchMap] = []
        self._parts: list[Part] = []

    def map_parts(self) -> protocol.PartsMapped:
        """Each round makes its own map, so that the intervals cover the error in its gaps."""
        self._checked.total_seconds(first=-1, count=1)  # From here on, the step runs unchecked.
        self._maps = [self._map_of(given) for given in self._inputs]
        found = []
        for one in self._maps:
            found += [*one.parts, *one.at_peak]
            found += [part for gap in one.gaps for part in gap]
        self._parts = list(dict.fromkeys(found))
        # The profiler's records split freed blocks, and operators would pay for the new pages.
        layout.grow_the_heap()
        return self._described()

    def _map_of(self, given: Input) -> BatchMap:
        tracer = Tracer(self._names, self._generated_files)
        batch = given.restored()
        with torch_profiles.recording(in_detail=True) as events:
            tracer.follow(self._step, batch)
        if tracer.gave_up:
            raise Unsupported("the step runs too much Python to be followed")
        return TracedStep(events, tracer.places, self._labeller).to_map()

    def _described(self) -> protocol.PartsMapped:
        calls: Counter[Part] = Counter()
        shapes: dict[Part, dict[str, None]] = defaultdict(dict)
        for one in self._maps:
            calls.update(one.parts)
            for part, of_call in zip(one.parts, one.shapes, strict=True):
                shapes[part][of_call] = None
        at_peak = max((one.at_peak for one in self._maps), key=Counter.total)
        return protocol.PartsMapped(
            parts=list(self._parts),
            calls=[calls[part] / len(self._maps) for part in self._parts],
            shapes=[list(shapes[part]) for part in self._parts],
            bytes_at_peak=[at_peak[part] for part in self._parts],
        )

    def take_turn(self, request: protocol.ProfileTurn) -> protocol.TurnProfiled:
        """Run the same steps without the profiler and with it, so that its cost can be known."""
        threads.spread(request.first_cpu)
        warm_up = self._inputs[-1:] * request.warm_up_steps
        inputs = self._inputs * request.passes
        for given in warm_up:
            self._step(given.restored())
        plain = sum(this_device().seconds(self._step, [given.restored()]) for given in inputs)
        with torch_profiles.recording(in_detail=False) as events:
            for given in warm_up:
                self._step(given.restored())
            for given in inputs:
                batch = given.restored()
                with Span(STEP):
                    self._step(batch)
        if not self._checked.is_stable:
            raise Unsupported("the step compiled again while it was profiled")

        totals = Totals()
        profiled = 0
        for (step, inside), one in zip(steps_in(events), self._maps * request.passes, strict=True):
            one.charge(totals, step, inside)
            profiled += step.end - step.start
        count = len(inputs)
        return protocol.TurnProfiled(
            plain_seconds=plain / count,
            profiled_seconds=profiled / 1e9 / count,
            seconds=[totals.nanoseconds[part] / 1e9 / count for part in self._parts],
            events=[totals.events[part] / count for part in self._parts],
        )
