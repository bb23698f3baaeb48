"""Sets the right answers of one side of a comparison against those of the other."""

from collections.abc import Iterator
from pathlib import Path

import torch

from pt2bench import answers
from pt2bench.worker.check import Check, Expected, Tolerance
from pt2bench.worker.judge import NoVerdict
from pt2bench.worker.reference import PASSES, Facts, Reference, growth_in


def changed_answer(base: Path, head: Path, tolerance: Tolerance) -> str | None:
    """By the check that the base's own variants had to pass. Both are places without a rank."""
    for before in sorted(base.parent.glob(f"{base.name}-rank*")):
        after = head.with_name(head.name + before.name.removeprefix(base.name))
        for number, (wanted, found) in enumerate(
            zip(_passes(before), _passes(after), strict=False)
        ):
            if len(wanted) != len(found):
                return f"there are {len(found)} batches, and the base has {len(wanted)}"
            check = Check(tolerance, growth=growth_in(number))
            for position, (want, got) in enumerate(zip(wanted, found, strict=True), 1):
                if problem := check.mismatch(got.leaves, want):
                    _refuse_if_rounding_may_explain(before, check, got, want)
                    later = ", on a later pass" * bool(number)
                    return f"batch {position} of {len(wanted)}{later}: {problem}"
    return None


def _refuse_if_rounding_may_explain(
    base: Path, check: Check, got: Expected, want: Expected
) -> None:
    unlearnt = Facts.read(base).unlearnt
    if unlearnt and check.is_within_the_usual(got.leaves, want):
        raise NoVerdict(f"they differ a little, and the base's rounding is not known ({unlearnt})")


def _passes(place: Path) -> Iterator[list[Expected]]:
    """At least two, so that a step that has gained state differs from one without."""
    reference = Reference(place)
    for number in range(max(reference.passes, PASSES)):
        yield reference.whole_pass(number)


def inputs_differ(base: Path, head: Path) -> bool:
    files = [stream.with_name(f"{stream.name}-rank0") for stream in (base, head)]
    if not all(file.exists() for file in files):
        return False
    before, after = (answers.flatten(torch.load(file, weights_only=False)) for file in files)
    return before.keys() != after.keys() or not all(
        answers.same(before[k], after[k]) for k in before
    )
