"""The right answers for a case: worked out once, in a worker of their own, and kept on disk."""

import contextlib
import itertools
import json
import pickle
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pt2bench import answers
from pt2bench.answers import Place
from pt2bench.errors import InputError
from pt2bench.scenario import Observed, Rounding, Scenario, Step
from pt2bench.worker import collectives
from pt2bench.worker.check import Check, Expected, Tolerance
from pt2bench.worker.inputs import INPUT, Input
from pt2bench.worker.jitter import Jitter
from pt2bench.worker.yardstick import distance

# After a recompile, other code serves the first batches than did the first time round.
PASSES = 2
# State is followed for as many passes as are cheap. A declared tolerance was not made for many.
LEAST_WITH_STATE, MOST_WITH_STATE, MOST_AT_A_DECLARED_TOLERANCE = 3, 48, 4
CHEAP_SECONDS = 0.25
SUSPICIOUSLY_SMALL = 1e-4


def seed(value: int = 0) -> None:
    random.seed(value)
    np.random.seed(value)
    torch.manual_seed(value)


def answer_of(step: Observed, given: Input, position: int, run: Step | None = None) -> Any:
    batch = given.restored()
    seed(position)  # So that dropout draws the same mask in every variant.
    step.before()
    return step.answer((run or step.run)(batch))


def load_stream(scenario: Scenario[Any], case: Any, file: Path) -> list[Any]:
    """The case's batches, made once and read back by later workers."""
    if file.exists():
        return torch.load(file, weights_only=False)
    assert scenario.make_batches is not None
    seed(collectives.rank())
    batches = list(scenario.make_batches(case))
    if not batches:
        raise InputError(f"scenario '{scenario.name}' yielded no batches")
    try:
        torch.save(batches, file)
    except (pickle.PicklingError, AttributeError, TypeError):
        file.unlink()  # Each worker then makes them again from the same seed.
        return batches
    return torch.load(file, weights_only=False)


class Reference:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        facts = json.loads((folder / "facts").read_bytes())
        self.passes: int = facts["passes"]
        self.stateless = self.passes == 1
        self.uncomparable: list[str] = facts["uncomparable"]
        self._loaded: dict[int, list[Expected]] = {}

    def whole_pass(self, pass_number: int) -> list[Expected]:
        if (number := min(pass_number, self.passes - 1)) not in self._loaded:
            self._loaded = {number: _load(self._folder / str(number))}
        return self._loaded[number]

    def expected(self, pass_number: int, position: int) -> Expected:
        return self.whole_pass(pass_number)[position]

    def unload(self) -> None:
        self._loaded = {}


class Recorder:
    """Passes go to disk one by one: a training step's answer is several times the model."""

    def __init__(
        self,
        build: Callable[[], Observed],
        batches: Sequence[Any],
        tolerance: Tolerance,
        folder: Path,
    ) -> None:
        self.build = build
        self.inputs = [Input(batch) for batch in batches]
        declared = tolerance.values() if isinstance(tolerance, Mapping) else [tolerance]
        self.by_rounding = any(one is None or isinstance(one, Rounding) for one in declared)
        self.folder = folder
        folder.mkdir()

    def record(self) -> None:
        step = self.build()
        passes = self._record_passes(step)
        first = _load(self.folder / "0")
        _refuse_if_empty(first)
        if collectives.largest(self.by_rounding or any(map(_has_a_tiny_part, first))):
            stateless = step if passes == 1 else None
            del step
            with contextlib.suppress(Exception):  # Then each dtype's usual tolerance holds.
                self._learn_rounding(passes, stateless, first[0])
        found = [set(one.uncomparable()) for one in _load(self.folder / "0")]
        facts = {"passes": passes, "uncomparable": sorted(set.intersection(*found))}
        (self.folder / "facts").write_text(json.dumps(facts))

    def _answers(
        self, step: Observed, run: Step | None = None, like: Iterable[Expected] = ()
    ) -> Iterator[dict[Place, Any]]:
        for position, (given, known) in enumerate(itertools.zip_longest(self.inputs, like)):
            answer = answers.flatten(answer_of(step, given, position, run))
            yield answer | given.changes(input_places(known) if known else ())

    def _record_passes(self, step: Observed) -> int:
        most = MOST_WITH_STATE if self.by_rounding else MOST_AT_A_DECLARED_TOLERANCE
        first = [Expected.of(answers.owned(flat)) for flat in self._answers(step)]
        _save(first, self.folder / "0")
        repeats, deadline = True, time.monotonic() + CHEAP_SECONDS
        for number in range(1, most):
            later = [answers.owned(flat) for flat in self._answers(step)]
            differs = any(map(Check(1e-12).mismatch, later, first))
            if repeats := repeats and not collectives.largest(differs):
                (self.folder / str(number)).symlink_to("0")
            else:
                _save(list(map(Expected.of, later)), self.folder / str(number))
            enough = number + 1 >= (PASSES if repeats else LEAST_WITH_STATE)
            if enough and collectives.largest(time.monotonic() > deadline):
                break
        return 1 if repeats else number + 1

    def _learn_rounding(self, passes: int, stateless: Observed | None, opening: Expected) -> None:
        """Run it all again under two draws of jitter, each in both directions."""
        if not stateless:
            again = next(self._answers(self.build()))
            if collectives.largest(bool(Check(1e-12).mismatch(again, opening))):
                return  # Its state outlives a build, and would pass for rounding.
        for draw, sign in itertools.product((0, 1), (1, -1)):
            step, jitter = stateless or self.build(), Jitter(draw, sign)
            for number in range(passes):
                known, file = _load(self.folder / str(number)), self.folder / f"{number}-{draw}"
                found = self._answers(step, _under(jitter, step.run), known)
                moved = list(map(_movement, found, known))
                for now, before in zip(moved, _load(file) if sign < 0 else (), strict=False):
                    now.update({place: torch.maximum(now[place], before[place]) for place in now})
                _save(moved, file)
        for number in range(passes):
            known = _load(self.folder / str(number))
            files = [self.folder / f"{number}-{draw}" for draw in (0, 1)]
            for expected, *draws in zip(known, *map(_load, files), strict=True):
                expected.jittered = True
                for place, yardstick in expected.yardsticks.items():
                    yardstick.learn(expected.leaves[place], [draw[place] for draw in draws])
            _save(known, self.folder / str(number))
            for file in files:
                file.unlink()


def input_places(expected: Expected) -> list[Place]:
    return [place for place in expected.leaves if place[:1] == (INPUT,)]


def _under(jitter: Jitter, run: Step) -> Step:
    def jittered(batch: Any) -> Any:
        with jitter:
            return run(batch)

    return jittered


def _movement(found: Mapping[Place, Any], known: Expected) -> dict[Place, Tensor]:
    moved = {}
    for place in known.yardsticks:
        got, want = found.get(place), known.leaves[place]
        got = got if isinstance(got, Tensor) and got.shape == want.shape else want
        moved[place] = distance(got, want).nan_to_num(0, 0).bfloat16()
    return moved


def _has_a_tiny_part(expected: Expected) -> bool:
    """One that may be zero in theory, and that no relative tolerance can then judge."""
    floats = (
        y for place, y in expected.yardsticks.items() if answers.is_inexact(expected.leaves[place])
    )
    sizes = [tier.typical for yardstick in floats for tier in yardstick.tiers]
    return bool(sizes) and min(sizes) < SUSPICIOUSLY_SMALL * max(sizes)


def _refuse_if_empty(first_pass: Sequence[Expected]) -> None:
    leaves = [leaf for expected in first_pass for leaf in expected.leaves.values()]
    if all(
        leaf is None or isinstance(leaf, answers.Opaque) or answers.same(leaf, ())
        for leaf in leaves
    ):
        raise InputError("the step returns nothing to check; return what it computes")
    answers.require_a_number(leaves)


def _save(content: Any, file: Path) -> None:
    """Beside it first: the old one may be mapped."""
    torch.save(content, partial := file.with_name("partial"))
    partial.replace(file)


def _load(file: Path) -> Any:
    return torch.load(file, weights_only=False, mmap=True)
