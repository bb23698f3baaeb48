"""The right answers for a case: worked out once, in a worker of their own, and kept on disk."""

import dataclasses
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pt2bench import answers
from pt2bench.answers import Place
from pt2bench.errors import InputError, first_lines
from pt2bench.scenario import Observed
from pt2bench.worker import collectives, kept_outputs
from pt2bench.worker.check import Check, Expected, Tolerance
from pt2bench.worker.inputs import Input
from pt2bench.worker.kept_outputs import KeptOutputs
from pt2bench.worker.new_inputs import NewStream
from pt2bench.worker.passes import leaves_of, load, output_of, save
from pt2bench.worker.rounding import PLAIN_RUNS, PROBES, CannotProbe, Probes

# After a recompile, other code serves the first batches than did the first time round.
PASSES = 2
# State is followed for as many passes as are cheap. A declared tolerance was not made for many.
LEAST_WITH_STATE, MOST_WITH_STATE, MOST_AT_A_DECLARED_TOLERANCE = 3, 48, 4
CHEAP_SECONDS = 0.25
SUSPICIOUSLY_SMALL = 1e-4
IDENTICAL = Check(1e-12)
NEW = "new"
"""The name of the last pass, which is on inputs that the step has never seen."""


def growth_in(pass_number: int) -> float:
    """Return the factor on a declared tolerance, as differences build up in state."""
    return max((pass_number + 1) / PASSES, 1)


@dataclass
class Facts:
    """What was learnt of a reference, beside its answers."""

    passes: int = 1
    """Of the stream. There is one if the answers repeat."""
    uncomparable: list[str] = field(default_factory=list)
    has_new_pass: bool = False
    overwritten: list[list[str]] = field(default_factory=list)
    """The places in its answer that a later step changes."""
    unlearnt: str | None = None
    """Why rounding is not allowed for, though it should be."""

    @classmethod
    def read(cls, folder: Path) -> "Facts":
        return cls(**json.loads((folder / "facts").read_bytes()))

    def write(self, folder: Path) -> None:
        (folder / "facts").write_text(json.dumps(dataclasses.asdict(self)))


class Reference:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.facts = Facts.read(folder)
        self.passes = self.facts.passes
        self.stateless = self.passes == 1
        self._loaded: dict[str, list[Expected]] = {}

    def whole_pass(self, pass_number: int) -> list[Expected]:
        return self._pass(str(min(pass_number, self.passes - 1)))

    def new_pass(self) -> list[Expected]:
        return self._pass(NEW)

    def expected(self, pass_number: int, position: int) -> Expected:
        return self.whole_pass(pass_number)[position]

    def growth(self, pass_number: int) -> float:
        return 1 if self.stateless else growth_in(pass_number)

    def unload(self) -> None:
        self._loaded = {}

    def _pass(self, name: str) -> list[Expected]:
        if name not in self._loaded:
            self._loaded = {name: load(self._folder / name)}
        return self._loaded[name]


class Recorder:
    """Passes go to disk one by one: a training step's answer is several times the model."""

    def __init__(
        self,
        build: Callable[[], Observed],
        batches: Sequence[Any],
        tolerance: Tolerance,
        folder: Path,
        new: NewStream | None = None,
    ) -> None:
        self.build = build
        self.inputs = [Input(batch) for batch in batches]
        self.tolerance = tolerance
        self.folder = folder
        self.new = new
        self.new_inputs = [Input(batch) for batch in new.batches] if new else []
        declared = tolerance.values() if isinstance(tolerance, Mapping) else [tolerance]
        self.by_rounding = Check(tolerance).allows_for_rounding
        self.largest_declared = max((one or 0.0 for one in declared), default=0.0)

    def record(self) -> int:
        """Return how many new processes must still call `probe`, each with its number."""
        self.folder.mkdir(exist_ok=True)
        facts = self._record_answers()
        first = load(self.folder / "0")
        probes_left = 0
        if collectives.largest(self.by_rounding or any(map(_has_a_tiny_part, first))):
            if self._a_new_build_repeats(first):
                facts.unlearnt = self._learn_here(facts)
            else:
                facts.unlearnt = "the reference does not repeat its answers"
                probes_left = len(PROBES) + PLAIN_RUNS
        self._write(facts)
        return probes_left

    def probe(self, number: int) -> str | None:
        """Run one probe of rounding. The later ones are plain, and the last gives any disagreement.

        A new process is rid of state that outlives a build, so what still differs there is the
        order of sums, or randomness.
        """
        facts = Facts.read(self.folder)
        probes = self._probes(facts)
        if number < len(PROBES):
            probes.run_jittered(self.build(), *PROBES[number])
            return None
        probes.run_plainly(self.build())
        if number + 1 < len(PROBES) + PLAIN_RUNS:
            return None
        disagreement = probes.disagreement(self.largest_declared)
        if disagreement is None:
            probes.learn()
            facts.unlearnt = None
            self._write(facts)
        return disagreement

    def first_failed_check(self) -> str | None:
        """Put the reference to the check that the variants must pass."""
        reference, step = Reference(self.folder), self.build()
        for number in range(max(reference.passes, PASSES)):
            check = Check(self.tolerance, growth=reference.growth(number))
            for position, given in enumerate(self.inputs):
                expected = reference.expected(number, position)
                answer = step.answer(output_of(step, given, position))
                problem = check.mismatch(leaves_of(answer, given, expected), expected)
                if problem:
                    return f"batch {position + 1} of {len(self.inputs)}: {problem}"
        return None

    def run_once(self) -> None:
        self._answers(self.build(), self.inputs, KeptOutputs())

    def _answers(
        self, step: Observed, inputs: Sequence[Input], kept: KeptOutputs
    ) -> list[dict[Place, Any]]:
        found = []
        for position, given in enumerate(inputs):
            answer = step.answer(output_of(step, given, position))
            found.append(answers.owned(leaves_of(answer, given)))
            kept.keep(position, kept_outputs.arrays_of(answer))
        return found

    def _record_answers(self) -> Facts:
        step, kept = self.build(), KeptOutputs()
        facts = Facts(passes=self._record_stream(step, kept))
        # Inputs that are not binding show only an answer that stood still, which state hides.
        if self.new and (self.new.binding or facts.passes == 1):
            try:
                new = self._answers(step, self.new_inputs, kept)
            except Exception as error:
                if collectives.is_joined():  # The other ranks may be waiting for this one.
                    raise
                cause = first_lines(error.__cause__ or error, 1)
                facts.uncomparable.append(f"new inputs (the reference refuses them: {cause})")
            else:
                save(list(map(Expected.of, new)), self.folder / NEW)
                facts.has_new_pass = True
        facts.overwritten = sorted(map(list, kept.overwritten()))
        return facts

    def _record_stream(self, step: Observed, kept: KeptOutputs) -> int:
        most = MOST_WITH_STATE if self.by_rounding else MOST_AT_A_DECLARED_TOLERANCE
        first = list(map(Expected.of, self._answers(step, self.inputs, kept)))
        _refuse_if_empty(first)
        save(first, self.folder / "0")
        repeats, deadline = True, time.monotonic() + CHEAP_SECONDS
        for number in range(1, most):
            later = self._answers(step, self.inputs, kept)
            differs = any(map(IDENTICAL.mismatch, later, first))
            repeats = repeats and not collectives.largest(differs)
            if repeats:
                (self.folder / str(number)).symlink_to("0")
            else:
                save(list(map(Expected.of, later)), self.folder / str(number))
            enough = number + 1 >= (PASSES if repeats else LEAST_WITH_STATE)
            if enough and collectives.largest(time.monotonic() > deadline):
                break
        return 1 if repeats else number + 1

    def _a_new_build_repeats(self, first: Sequence[Expected]) -> bool:
        again = self._answers(self.build(), self.inputs, KeptOutputs())
        return not collectives.largest(any(map(IDENTICAL.mismatch, again, first)))

    def _learn_here(self, facts: Facts) -> str | None:
        """Return why rounding cannot be learnt, if it cannot."""
        probes = self._probes(facts)
        try:
            for draw, sign in PROBES:
                probes.run_jittered(self.build(), draw, sign)
        except CannotProbe as error:
            return str(error)
        probes.learn()
        return None

    def _probes(self, facts: Facts) -> Probes:
        passes = {str(number): self.inputs for number in range(facts.passes)}
        if facts.has_new_pass:
            passes[NEW] = self.new_inputs
        return Probes(self.folder, passes)

    def _write(self, facts: Facts) -> None:
        in_each_batch = [set(one.uncomparable()) for one in load(self.folder / "0")]
        facts.uncomparable = sorted({*facts.uncomparable, *set.intersection(*in_each_batch)})
        facts.write(self.folder)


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
