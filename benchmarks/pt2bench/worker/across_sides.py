"""Compares the right answers of one side of `ab` with those of the other."""

from collections.abc import Callable
from pathlib import Path

import torch

from pt2bench import answers
from pt2bench.worker.check import Check, Tolerance
from pt2bench.worker.judge import NoVerdict
from pt2bench.worker.reference import PASSES, Reference, growth_in


def changed_answer(
    base: Path, head: Path, tolerance: Tolerance, learn_rounding: Callable[[], None]
) -> str | None:
    """Describe how the head's answers fail the check that the base's variants had to pass.

    `base` and `head` are the references' folders, without the ending that names a rank.
    `learn_rounding` is for the base's.
    """
    for base_folder in sorted(base.parent.glob(f"{base.name}-rank*")):
        rank_ending = base_folder.name.removeprefix(base.name)
        head_folder = head.with_name(head.name + rank_ending)
        of_base = Reference(base_folder, learn_rounding)
        of_head = Reference(head_folder, learn_rounding)
        change = _change_on_one_rank(of_base, of_head, tolerance)
        if change is not None:
            return change
    return None


def _change_on_one_rank(base: Reference, head: Reference, tolerance: Tolerance) -> str | None:
    # At least two passes, so that a step that has gained state differs from one without.
    passes = max(min(base.passes, head.passes), PASSES)
    for pass_number in range(passes):
        name = base.pass_name(pass_number)
        base_pass = base.whole_pass(name)
        head_pass = head.whole_pass(head.pass_name(pass_number))
        if len(base_pass) != len(head_pass):
            return f"there are {len(head_pass)} batches, and the base has {len(base_pass)}"
        check = Check(tolerance, growth=growth_in(pass_number))
        for position, (want, got) in enumerate(zip(base_pass, head_pass, strict=True)):
            mismatch = base.worst(check, got.leaves, name, position)
            if mismatch is None:
                continue
            cause = base.facts.why_rounding_is_unknown
            if cause and check.rounding_may_explain(got.leaves, want):
                raise NoVerdict(
                    f"they differ a little, and the base's rounding is not known ({cause})"
                )
            when = ", on a later pass" if pass_number > 0 else ""
            return f"batch {position + 1} of {len(base_pass)}{when}: {mismatch.text}"
    return None


def inputs_differ(base: Path, head: Path) -> bool:
    """Return whether the two sides' streams are known to differ, going by the first rank's."""
    base_file = base.with_name(f"{base.name}-rank0")
    head_file = head.with_name(f"{head.name}-rank0")
    if not (base_file.exists() and head_file.exists()):
        return False
    before = answers.flatten(torch.load(base_file, weights_only=False))
    after = answers.flatten(torch.load(head_file, weights_only=False))
    if before.keys() != after.keys():
        return True
    return not all(answers.same(before[place], after[place]) for place in before)
