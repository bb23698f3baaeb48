"""Profiles steps side by side, in rounds of new processes, as they were timed."""

import dataclasses
import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench import protocol
from pt2bench.measure.runner import Reuse, Runner
from pt2bench.measure.turn_plan import WARM_UP_BELOW_SECONDS, WARM_UP_SECONDS, shared_speeds
from pt2bench.parts import Part
from pt2bench.processes.handles import Failure, Parent

TURN_SECONDS = 0.002
# Each step is timed for about so long in a round, with the profiler and again without it.
ROUND_SECONDS = 0.1
MOST_TURNS = 5


@dataclass(frozen=True)
class Facts:
    """What a part does in a mean step."""

    calls: float
    shapes: tuple[str, ...]
    bytes_at_peak: int


@dataclass(frozen=True)
class Turn:
    plain_seconds: float
    profiled_seconds: float
    seconds: dict[Part, float]
    events: dict[Part, float]


class Profile(Runner):
    """Drives the workers that profile a variant which has been timed."""

    def __init__(self, timed: Runner) -> None:
        super().__init__(timed.planned, timed.variant, timed.references, Reuse.BUILT_STEP)
        self.building_rounds = 1
        self.rough_step_seconds = min(timed.measurements.step_seconds)
        self.facts: dict[Part, Facts] = {}
        self.rounds: list[list[Turn]] = []
        self._parts: list[Part] = []

    def _build(self, parent: Parent | None = None) -> protocol.Started:
        if self.planned.ranks or self.pool.device.name != "cpu":
            raise Failure("unsupported", "causes are found only for a step on one CPU process")
        start = dataclasses.replace(self._new_worker(parent), thorough=False)
        return self._call(protocol.StartProfiled(start))

    def start_round(self) -> None:
        self.end_worker()
        self.start()
        found = self._call(protocol.MapParts())
        self._parts = [Part.from_json(part) for part in found.parts]
        each = zip(self._parts, found.calls, found.shapes, found.bytes_at_peak, strict=True)
        for part, calls, shapes, held in each:
            self.facts.setdefault(part, Facts(calls, tuple(shapes), held))

    def profile_turn(self, request: protocol.ProfileTurn) -> Turn:
        taken = self._call(request)
        return Turn(
            plain_seconds=taken.plain_seconds,
            profiled_seconds=taken.profiled_seconds,
            seconds=dict(zip(self._parts, taken.seconds, strict=True)),
            events=dict(zip(self._parts, taken.events, strict=True)),
        )


def take_round(profiles: Sequence[Profile]) -> None:
    """Have the workers, which have been started, take the same turns in a random order."""
    draw = random.SystemRandom()
    first_cpu = draw.randrange(1 << 16)
    speeds = shared_speeds([profile.rough_step_seconds for profile in profiles])
    batches = profiles[0].measurements.batches
    turns: dict[Profile, list[Turn]] = {profile: [] for profile in profiles}
    for _ in range(min(math.ceil(ROUND_SECONDS / (batches * max(speeds))), MOST_TURNS)):
        for profile, speed in draw.sample(list(zip(profiles, speeds, strict=True)), len(profiles)):
            is_quick = speed < WARM_UP_BELOW_SECONDS
            request = protocol.ProfileTurn(
                passes=math.ceil(TURN_SECONDS / (batches * speed)),
                warm_up_steps=math.ceil(WARM_UP_SECONDS / speed) if is_quick else 0,
                first_cpu=first_cpu,
            )
            turns[profile].append(profile.profile_turn(request))
    for profile in profiles:
        profile.rounds.append(turns[profile])


def cost_of_an_event(profiles: Sequence[Profile]) -> float:
    """Return the seconds that the profiler adds for each event, the same for all these steps."""
    added = 0.0
    events = 0.0
    for profile in profiles:
        turns = [turn for of_round in profile.rounds for turn in of_round]
        added += statistics.median(turn.profiled_seconds - turn.plain_seconds for turn in turns)
        events += statistics.median(sum(turn.events.values()) for turn in turns)
    return max(added / events, 0.0)
