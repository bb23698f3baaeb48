"""Learns how far rounding can move the reference's answers, by running it under rounding probes.

In the reference's folder, the file `NAME` holds the answers of one pass. `NAME-0` and `NAME-1`
hold how far the probes with those seeds moved them, and `NAME-plain` how far plain runs did.
"""

import math
from collections import Counter, defaultdict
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
from pt2bench.worker.differences import (
    distance,
    gain_of,
    is_16_bit,
    magnitudes,
    parts,
    sum_of_squares,
)
from pt2bench.worker.inputs import Input
from pt2bench.worker.passes import leaves_of, load, output_of, save
from pt2bench.worker.reference import scales_file
from pt2bench.worker.rounding_probe import RoundingProbe

# The seed and the sign of each probe.
PROBES = ((0, 1), (0, -1), (1, 1), (1, -1))
PLAIN_RUNS = len(PROBES)
# Plain runs cover only this many passes. Later, state has had time to blow up a small difference.
PLAIN_PASSES = 2
# A random reference moves about as far in plain runs as under the probes. A right one moves less.
MAX_PLAIN_OVER_PROBED = 0.4
# Noise is excused in a tensor that has less than this share of the elements under its key.
MAX_NOISE_SHARE = 0.05


class CannotProbe(Exception):
    """The reference runs, but not under a rounding probe."""


@dataclass(frozen=True)
class Movement:
    """How far a run moved one tensor of an answer."""

    by_element: Tensor
    gain: float
    """The size of the change in the tensor as a whole. It is 0 unless the tensor has 16 bits."""

    def furthest(self, other: "Movement") -> "Movement":
        by_element = torch.maximum(self.by_element, other.by_element)
        return Movement(by_element, max(self.gain, other.gain))


PassMovements = list[dict[Place, Movement]]
"""For each batch of a pass, the movement of each tensor in its answer."""


class RoundingRuns:
    """Runs that repeat a reference's recorded passes. Each needs a step that is newly built."""

    def __init__(self, folder: Path, passes: Mapping[str, Sequence[Input]]) -> None:
        self.folder = folder
        self.passes = passes

    def run_with_probe(self, step: Observed, seed: int, sign: int) -> None:
        probe = RoundingProbe(seed, sign)

        def probed(batch: Any) -> Any:
            with probe:
                return step.run(batch)

        for name in self.passes:
            try:
                movements = self._run_pass(step, probed, name)
            except Exception as error:
                raise CannotProbe(first_lines(error.__cause__ or error, 1)) from error
            _save_furthest(movements, self._probe_file(name, seed))

    def run_plainly(self, step: Observed) -> None:
        for name in list(self.passes)[:PLAIN_PASSES]:
            movements = self._run_pass(step, step.run, name)
            _save_furthest(movements, self._plain_file(name))

    def disagreement(self, tolerance: float) -> str | None:
        """Return where the plain runs differ from the record by more than an order of sums could.

        Such a difference would otherwise be learnt as rounding, and let any variant pass.
        """
        totals = self._totals()
        elements_by_key: Counter[Place] = Counter()
        for place, total in totals.items():
            elements_by_key[place[:1]] += total.elements
        for place, total in totals.items():
            # An optimizer turns a gradient that is zero in theory into a full, random step.
            is_small = total.elements < MAX_NOISE_SHARE * elements_by_key[place[:1]]
            if total.is_noise and is_small:
                continue
            if total.moves_by_itself(tolerance):
                return f"{name_of(place)} differs by {total.relative_change:.2g} of its size"
        return None

    def learn(self) -> None:
        """Store error scales that allow for the rounding, and delete the probes' files."""
        for name in self.passes:
            answers: list[Expected] = load(self.folder / name)
            firsts: PassMovements = load(self._probe_file(name, seed=0))
            seconds: PassMovements = load(self._probe_file(name, seed=1))
            for expected, first, second in zip(answers, firsts, seconds, strict=True):
                for place, scale in expected.scales.items():
                    scale.learn_rounding(
                        expected.leaves[place],
                        first=first[place].by_element,
                        second=second[place].by_element,
                        gain=max(first[place].gain, second[place].gain),
                    )
            save([expected.scales for expected in answers], scales_file(self.folder, name))
            self._probe_file(name, seed=0).unlink()
            self._probe_file(name, seed=1).unlink()

    def _run_pass(self, step: Observed, run: Step, name: str) -> PassMovements:
        answers: list[Expected] = load(self.folder / name)
        movements = []
        for position, (given, expected) in enumerate(zip(self.passes[name], answers, strict=True)):
            answer = step.answer(output_of(step, given, position, run))
            movements.append(_movements(leaves_of(answer, given, expected), expected))
        return movements

    def _totals(self) -> dict[Place, "_Totals"]:
        totals: dict[Place, _Totals] = defaultdict(_Totals)
        for name in list(self.passes)[:PLAIN_PASSES]:
            answers: list[Expected] = load(self.folder / name)
            plains: PassMovements = load(self._plain_file(name))
            firsts: PassMovements = load(self._probe_file(name, seed=0))
            seconds: PassMovements = load(self._probe_file(name, seed=1))
            batches = zip(answers, plains, firsts, seconds, strict=True)
            for expected, plain, first, second in batches:
                for place in plain:
                    totals[place].add(
                        expected.leaves[place],
                        plain=plain[place].by_element,
                        probed=first[place].furthest(second[place]).by_element,
                    )
        return totals

    def _probe_file(self, name: str, seed: int) -> Path:
        return self.folder / f"{name}-{seed}"

    def _plain_file(self, name: str) -> Path:
        return self.folder / f"{name}-plain"


@dataclass
class _Totals:
    """Sums for one place in the answer, over several steps."""

    elements: int = 0
    expected_squares: float = 0.0
    plain_squares: float = 0.0
    probed_squares: float = 0.0
    usual_tolerance: float = 0.0

    def add(self, expected: Tensor, plain: Tensor, probed: Tensor) -> None:
        self.elements += expected.numel()
        self.expected_squares += sum_of_squares(magnitudes(expected))
        self.plain_squares += sum_of_squares(plain)
        self.probed_squares += sum_of_squares(probed)
        self.usual_tolerance = usual_tolerance(expected.dtype) if is_inexact(expected) else 0.0

    @property
    def relative_change(self) -> float:
        """How far the plain runs moved the tensor, as a share of its norm."""
        if self.expected_squares == 0:
            return math.inf
        return math.sqrt(self.plain_squares / self.expected_squares)

    @property
    def is_noise(self) -> bool:
        """Whether the probes moved the tensor by more than half of its norm."""
        return self.probed_squares > self.expected_squares / 4

    def moves_by_itself(self, tolerance: float) -> bool:
        if self.plain_squares == 0:
            return False
        if self.relative_change <= max(self.usual_tolerance, tolerance):
            return False
        plain = math.sqrt(self.plain_squares)
        probed = math.sqrt(self.probed_squares)
        return plain > MAX_PLAIN_OVER_PROBED * probed


def _movements(found: Mapping[Place, Any], expected: Expected) -> dict[Place, Movement]:
    movements = {}
    for place in expected.scales:
        want = expected.leaves[place]
        got = found.get(place)
        if not isinstance(got, Tensor) or got.shape != want.shape:
            got = want  # A change of structure is not rounding, so it counts as no movement.
        gain = abs(gain_of(got, want)) if is_16_bit(want) else 0.0
        errors = [
            distance(*pair).nan_to_num(nan=0, posinf=0).bfloat16() for pair in parts(got, want)
        ]
        movements[place] = Movement(torch.cat(errors), gain)
    return movements


def _save_furthest(movements: PassMovements, file: Path) -> None:
    """Save each movement, or the one that the file already holds where that is further."""
    if file.exists():
        for now, before in zip(movements, load(file), strict=True):
            for place in now:
                now[place] = now[place].furthest(before[place])
    save(movements, file)
