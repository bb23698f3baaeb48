"""Learns how far rounding can move the reference's answers, from runs of it under jitter."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pt2bench.answers import Place, is_inexact, name_of
from pt2bench.errors import first_lines
from pt2bench.scenario import Observed, Step
from pt2bench.worker.check import Expected, usual_tolerance
from pt2bench.worker.inputs import Input
from pt2bench.worker.jitter import Jitter
from pt2bench.worker.passes import leaves_of, load, output_of, save
from pt2bench.worker.yardstick import distance, gain_of, is_16_bit, magnitudes

# Each is a draw of the jitter and its sign.
PROBES = ((0, 1), (0, -1), (1, 1), (1, -1))
PLAIN_RUNS = len(PROBES)
PLAIN = "plain"
# Later, state has had time to blow a difference in rounding up.
PASSES_COMPARED_PLAINLY = 2
# The plain runs of a random reference move its answer as far as the jittered ones do.
SHARE_OF_THE_JITTER = 0.4
SMALL_SHARE = 0.05


class CannotProbe(Exception):
    """The reference runs, but not under jitter."""


@dataclass(frozen=True)
class Movement:
    """How far a run moved one tensor of an answer."""

    by_element: Tensor
    gain: float
    """The size of the change in the tensor as a whole; 0 unless it has 16 bits."""

    def furthest(self, other: "Movement") -> "Movement":
        by_element = torch.maximum(self.by_element, other.by_element)
        return Movement(by_element, max(self.gain, other.gain))


class Probes:
    """The runs over one reference's recorded passes. Each needs a step that is newly built."""

    def __init__(self, folder: Path, passes: Mapping[str, Sequence[Input]]) -> None:
        self.folder = folder
        self.passes = passes

    def run_jittered(self, step: Observed, draw: int, sign: int) -> None:
        run = _under(Jitter(draw, sign), step.run)
        for name in self.passes:
            try:
                moved = self._movements(step, run, name)
            except Exception as error:
                raise CannotProbe(first_lines(error.__cause__ or error, 1)) from error
            self._keep_the_furthest(moved, self.folder / f"{name}-{draw}")

    def run_plainly(self, step: Observed) -> None:
        for name in list(self.passes)[:PASSES_COMPARED_PLAINLY]:
            moved = self._movements(step, step.run, name)
            self._keep_the_furthest(moved, self.folder / f"{name}-{PLAIN}")

    def _keep_the_furthest(self, moved: list[dict[Place, Movement]], file: Path) -> None:
        if file.exists():
            for now, before in zip(moved, load(file), strict=True):
                now.update({place: now[place].furthest(before[place]) for place in now})
        save(moved, file)

    def disagreement(self, tolerance: float) -> str | None:
        """Return where the plain runs differ from the record by more than an order of sums could.

        Such a difference would otherwise be learnt as rounding, and let any variant pass.
        """
        totals: dict[Place, _Totals] = {}
        for name in list(self.passes)[:PASSES_COMPARED_PLAINLY]:
            files = (f"{name}-{PLAIN}", name, f"{name}-0", f"{name}-1")
            recorded = [load(self.folder / file) for file in files]
            for moved, known, first, second in zip(*recorded, strict=True):
                for place, plain in moved.items():
                    jittered = first[place].furthest(second[place])
                    total = totals.setdefault(place, _Totals())
                    total.add(known.leaves[place], plain.by_element, jittered.by_element)
        siblings: Counter[Place] = Counter()
        for place, total in totals.items():
            siblings[place[:1]] += total.elements
        for place, total in totals.items():
            # An optimizer turns a gradient that is zero in theory into a full, random step.
            is_excused = total.is_noise and total.elements < SMALL_SHARE * siblings[place[:1]]
            if total.moves_by_itself(tolerance) and not is_excused:
                return f"{name_of(place)} differs by {total.relative:.2g} of its size"
        return None

    def learn(self) -> None:
        for name in self.passes:
            known = load(self.folder / name)
            files = [self.folder / f"{name}-{draw}" for draw in (0, 1)]
            for expected, *draws in zip(known, *map(load, files), strict=True):
                for place, yardstick in expected.yardsticks.items():
                    by_element = [draw[place].by_element for draw in draws]
                    gain = max(draw[place].gain for draw in draws)
                    yardstick.learn(expected.leaves[place], by_element, gain)
            save(known, self.folder / name)
            for file in files:
                file.unlink()

    def _movements(self, step: Observed, run: Step, name: str) -> list[dict[Place, Movement]]:
        known = load(self.folder / name)
        moved = []
        for position, (given, expected) in enumerate(zip(self.passes[name], known, strict=True)):
            answer = step.answer(output_of(step, given, position, run))
            moved.append(_movement(leaves_of(answer, given, expected), expected))
        return moved


class _Totals:
    """Sums of squares for one place in the answer, over several steps."""

    def __init__(self) -> None:
        self.elements = 0
        self.size = self.plain = self.jittered = self.usual = 0.0

    def add(self, expected: Tensor, plain: Tensor, jittered: Tensor) -> None:
        self.elements += expected.numel()
        self.size += _squares(magnitudes(expected))
        self.plain += _squares(plain)
        self.jittered += _squares(jittered)
        self.usual = usual_tolerance(expected.dtype) if is_inexact(expected) else 0.0

    @property
    def relative(self) -> float:
        return math.sqrt(self.plain / self.size) if self.size else math.inf

    @property
    def is_noise(self) -> bool:
        return self.jittered > self.size / 4

    def moves_by_itself(self, tolerance: float) -> bool:
        if not self.plain or self.relative <= max(self.usual, tolerance):
            return False
        return math.sqrt(self.plain) > SHARE_OF_THE_JITTER * math.sqrt(self.jittered)


def _squares(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64)) ** 2


def _under(jitter: Jitter, run: Step) -> Step:
    def jittered(batch: Any) -> Any:
        with jitter:
            return run(batch)

    return jittered


def _movement(found: Mapping[Place, Any], known: Expected) -> dict[Place, Movement]:
    moved = {}
    for place in known.yardsticks:
        got, want = found.get(place), known.leaves[place]
        got = got if isinstance(got, Tensor) and got.shape == want.shape else want
        gain = abs(gain_of(got, want)) if is_16_bit(want) else 0.0
        moved[place] = Movement(distance(got, want).nan_to_num(0, 0).bfloat16(), gain)
    return moved
