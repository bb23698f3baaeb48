"""The verdict on one pass over the stream, which comes from its worst batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pt2bench.answers import Place
from pt2bench.worker.check import Check, Expected
from pt2bench.worker.comparison import Mismatch
from pt2bench.worker.reference import Reference


class WrongAnswer(Exception):
    """The answer differs from the reference's by more than is allowed."""


class NoVerdict(Exception):
    """Whether the answer is right could not be established."""


@dataclass(frozen=True)
class _Finding:
    position: int
    mismatch: Mismatch
    may_be_rounding: bool

    def severity(self) -> tuple[bool, float]:
        """Return a sort key, by which a sure mismatch is worse than any that may be rounding."""
        return not self.may_be_rounding, self.mismatch.size


class Judge:
    """A context manager that collects the mismatches of a pass, and raises the worst at its end.

    It raises even if a later batch ended the pass with an error of its own.
    """

    def __init__(self, check: Check, reference: Reference, pass_name: str, when: str) -> None:
        """Start a pass. In a message, `when` follows the number of the batch."""
        self.check = check
        self.reference = reference
        self.pass_name = pass_name
        self.when = when
        self._findings: list[_Finding] = []

    def expected(self, position: int) -> Expected:
        return self.reference.whole_pass(self.pass_name)[position]

    def compare(self, position: int, leaves: Mapping[Place, Any]) -> None:
        mismatch = self.reference.worst(self.check, leaves, self.pass_name, position)
        if mismatch is None:
            return
        may_be_rounding = False
        if self.reference.facts.why_rounding_is_unknown:
            may_be_rounding = self.check.rounding_may_explain(leaves, self.expected(position))
        self._findings.append(_Finding(position, mismatch, may_be_rounding))

    def __enter__(self) -> "Judge":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._findings:
            return
        worst = max(self._findings, key=_Finding.severity)
        batches = len(self.reference.whole_pass(self.pass_name))
        reason = f"batch {worst.position + 1} of {batches}{self.when}: {worst.mismatch.text}"
        if len(self._findings) > 1:
            reason += f". It is the worst of {len(self._findings)} batches that differ"
        if worst.may_be_rounding:
            cause = self.reference.facts.why_rounding_is_unknown
            raise NoVerdict(
                "it cannot be checked, because the reference's rounding could not be learnt "
                f"({cause}), and rounding may explain this: {reason}"
            )
        raise WrongAnswer(reason)
