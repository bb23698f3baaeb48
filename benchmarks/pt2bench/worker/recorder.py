"""Works out the right answers for a case, in a worker of their own, and stores them on disk."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pt2bench import answers
from pt2bench.answers import Place
from pt2bench.errors import InputError, first_lines
from pt2bench.protocol import Probed
from pt2bench.scenario import Observed
from pt2bench.worker import collectives, kept_outputs
from pt2bench.worker.check import Check, Expected, Tolerance, declared_tolerances
from pt2bench.worker.inputs import Input
from pt2bench.worker.kept_outputs import KeptOutputs
from pt2bench.worker.new_inputs import NewStream
from pt2bench.worker.passes import leaves_of, load, output_of, save
from pt2bench.worker.reference import FIRST_PASS, NEW_PASS, PASSES, Facts, Reference, read_pass
from pt2bench.worker.rounding import PLAIN_RUNS, PROBES, CannotProbe, RoundingRuns

# A step with state is followed for as many passes as fit in CHEAP_SECONDS, within these bounds.
CHEAP_SECONDS = 0.25
MIN_PASSES_WITH_STATE = 3
MAX_PASSES = 48
MAX_PASSES_AT_A_DECLARED_TOLERANCE = 4  # Such a tolerance was not made for many.

TINY_SHARE = 1e-4
IDENTICAL = Check(tolerance=1e-12)

Leaves = dict[Place, Any]


class Recorder:
    """Records a reference. Each pass goes straight to disk, because answers can be large."""

    def __init__(
        self,
        build: Callable[[], Observed],
        batches: Sequence[Any],
        tolerance: Tolerance,
        folder: Path,
        new: NewStream | None = None,
        once: bool = False,
    ) -> None:
        self.once = once
        self.build = build
        self.inputs = [Input(batch) for batch in batches]
        self.tolerance = tolerance
        self.folder = folder
        self.new = new
        self.new_inputs = [Input(batch) for batch in new.batches] if new else []
        self.allows_for_rounding = Check(tolerance).allows_for_rounding

    def record(self) -> None:
        self.folder.mkdir(exist_ok=True)
        facts = self._record_answers()
        first_pass = load(self.folder / FIRST_PASS)
        may_need_rounding = self.allows_for_rounding or any(map(_has_a_tiny_part, first_pass))
        facts.may_learn_rounding = collectives.on_any_rank(may_need_rounding)
        self._write(facts)

    def probe(self, number: int) -> Probed:
        """Make one of the runs that learn the rounding, and say whether another must follow.

        The first shows whether the reference repeats its answers. The rounding probes come next,
        and then plain runs if it does not. Each run needs a new process, which is rid of state
        that outlives a build. What still differs there is the order of sums, or randomness.
        """
        facts = Facts.read(self.folder)
        if not facts.may_learn_rounding:
            return Probed(goes_on=False)
        if number == 0:
            again = _run_pass(self.build(), self.inputs)
            facts.repeats = not _differs_on_any_rank(again, load(self.folder / FIRST_PASS))
            facts.write(self.folder)
            return Probed(goes_on=True)

        runs = self._rounding_runs(facts)
        if number > len(PROBES):
            runs.run_plainly(self.build())
        else:
            seed, sign = PROBES[number - 1]
            try:
                runs.run_with_probe(self.build(), seed, sign)
            except CannotProbe as error:
                facts.why_rounding_is_unknown = str(error)
                return self._end_probing(facts)
        last_number = len(PROBES) if facts.repeats else len(PROBES) + PLAIN_RUNS
        if number < last_number:
            return Probed(goes_on=True)

        if not facts.repeats:
            declared = [one for one in declared_tolerances(self.tolerance) if one is not None]
            disagreement = runs.disagreement(tolerance=max(declared, default=0.0))
            if disagreement is not None:
                return Probed(goes_on=False, disagreement=disagreement)
        runs.learn()
        return self._end_probing(facts)

    def _end_probing(self, facts: Facts) -> Probed:
        facts.may_learn_rounding = False
        self._write(facts)
        return Probed(goes_on=False)

    def first_failed_check(self, learn_rounding: Callable[[], None]) -> str | None:
        """Put the reference to the check that the variants must pass, and return any mismatch."""
        reference = Reference(self.folder, learn_rounding)
        step = self.build()
        for pass_number in range(max(reference.passes, PASSES)):
            check = Check(self.tolerance, growth=reference.growth(pass_number))
            name = reference.pass_name(pass_number)
            for position, given in enumerate(self.inputs):
                answer = step.answer(output_of(step, given, position))
                leaves = leaves_of(answer, given, reference.whole_pass(name)[position])
                mismatch = reference.worst(check, leaves, name, position)
                if mismatch is not None:
                    return f"batch {position + 1} of {len(self.inputs)}: {mismatch.text}"
        return None

    def run_once(self) -> None:
        """Run one pass and record nothing, to see whether the reference raises."""
        _run_pass(self.build(), self.inputs)

    def _record_answers(self) -> Facts:
        step = self.build()
        kept = KeptOutputs()
        facts = Facts(passes=self._record_stream(step, kept))
        # Inputs that may be invalid can show only that an answer stood still, which state hides.
        if self.new is not None and (self.new.is_valid or facts.passes == 1):
            self._record_new_pass(step, kept, facts)
        facts.overwritten = sorted(list(place) for place in kept.overwritten())
        return facts

    def _record_stream(self, step: Observed, kept: KeptOutputs) -> int:
        """Record passes over the stream. Return their number, or 1 if they all give the same."""
        first_pass = _as_expected(_run_pass(step, self.inputs, kept))
        _require_something_to_check(first_pass)
        save(first_pass, self.folder / FIRST_PASS)
        if self.once:
            return 1

        max_passes = MAX_PASSES if self.allows_for_rounding else MAX_PASSES_AT_A_DECLARED_TOLERANCE
        deadline = time.monotonic() + CHEAP_SECONDS
        has_state = False
        recorded = 1
        while recorded < max_passes:
            later_pass = _run_pass(step, self.inputs, kept)
            if not has_state:
                has_state = _differs_on_any_rank(later_pass, first_pass)
            file = self.folder / str(recorded)
            if has_state:
                save(_as_expected(later_pass), file)
            else:
                file.symlink_to(FIRST_PASS)
            recorded += 1

            min_passes = MIN_PASSES_WITH_STATE if has_state else PASSES
            if recorded >= min_passes and collectives.on_any_rank(time.monotonic() > deadline):
                break
        return recorded if has_state else 1

    def _record_new_pass(self, step: Observed, kept: KeptOutputs, facts: Facts) -> None:
        try:
            new_pass = _run_pass(step, self.new_inputs, kept)
        except Exception as error:
            if collectives.is_joined():  # The other ranks may be waiting for this one.
                raise
            cause = first_lines(error.__cause__ or error, 1)
            facts.uncomparable.append(f"new inputs (the reference refuses them: {cause})")
            return
        save(_as_expected(new_pass), self.folder / NEW_PASS)
        facts.has_new_pass = True

    def _rounding_runs(self, facts: Facts) -> RoundingRuns:
        passes = {str(number): self.inputs for number in range(facts.passes)}
        if facts.has_new_pass:
            passes[NEW_PASS] = self.new_inputs
        return RoundingRuns(self.folder, passes)

    def _write(self, facts: Facts) -> None:
        """Store the facts, with the parts of the answer that no batch lets the check judge."""
        first_pass = read_pass(self.folder, FIRST_PASS)
        by_batch = [set(expected.uncomparable()) for expected in first_pass]
        in_every_batch = set.intersection(*by_batch)
        facts.uncomparable = sorted(in_every_batch.union(facts.uncomparable))
        facts.write(self.folder)


def _run_pass(
    step: Observed, inputs: Sequence[Input], kept: KeptOutputs | None = None
) -> list[Leaves]:
    """Return a copy of each batch's answer."""
    found = []
    for position, given in enumerate(inputs):
        answer = step.answer(output_of(step, given, position))
        found.append(answers.owned(leaves_of(answer, given)))
        if kept is not None:
            kept.keep(position, kept_outputs.arrays_of(answer))
    return found


def _as_expected(one_pass: Sequence[Leaves]) -> list[Expected]:
    return [Expected.of(leaves) for leaves in one_pass]


def _differs_on_any_rank(one_pass: Sequence[Leaves], first_pass: Sequence[Expected]) -> bool:
    pairs = zip(one_pass, first_pass, strict=True)
    differs = not all(IDENTICAL.passes(leaves, expected) for leaves, expected in pairs)
    return collectives.on_any_rank(differs)


def _has_a_tiny_part(expected: Expected) -> bool:
    """Return whether a part may be zero in theory, so that no relative tolerance can judge it."""
    sizes: list[float] = []
    for place, scale in expected.scales.items():
        if answers.is_inexact(expected.leaves[place]):
            sizes.extend(band.typical for band in scale.bands)
    return bool(sizes) and min(sizes) < TINY_SHARE * max(sizes)


def _require_something_to_check(first_pass: Sequence[Expected]) -> None:
    leaves: list[Any] = []
    for expected in first_pass:
        leaves.extend(expected.leaves.values())
    if all(_has_no_value(leaf) for leaf in leaves):
        raise InputError("the step returns nothing to check; return what it computes")
    answers.require_a_number(leaves)


def _has_no_value(leaf: Any) -> bool:
    return leaf is None or isinstance(leaf, answers.Opaque) or answers.same(leaf, ())
