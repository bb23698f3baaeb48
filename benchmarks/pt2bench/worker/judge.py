"""The verdict on one pass over the stream, from its worst batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pt2bench.answers import Place
from pt2bench.worker.check import Check, Expected, Mismatch


class WrongAnswer(Exception):
    pass


class NoVerdict(Exception):
    """Whether the answer is right could not be established."""


@dataclass(frozen=True)
class _Finding:
    position: int
    mismatch: Mismatch
    may_be_rounding: bool


class Judge:
    """Leaving its `with` block raises the verdict, even if a later batch ended the pass early."""

    def __init__(self, check: Check, batches: int, when: str, unlearnt: str | None) -> None:
        self.check = check
        self.batches = batches
        self.when = when
        self.unlearnt = unlearnt
        self._findings: list[_Finding] = []

    def compare(self, position: int, leaves: Mapping[Place, Any], expected: Expected) -> None:
        mismatch = self.check.worst(leaves, expected)
        if mismatch is None:
            return
        may_be_rounding = bool(self.unlearnt) and self.check.is_within_the_usual(leaves, expected)
        self._findings.append(_Finding(position, mismatch, may_be_rounding))

    def __enter__(self) -> "Judge":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._findings:
            return
        worst = max(self._findings, key=lambda one: (not one.may_be_rounding, one.mismatch.size))
        reason = f"batch {worst.position + 1} of {self.batches}{self.when}: {worst.mismatch.text}"
        if len(self._findings) > 1:
            reason += f". It is the worst of {len(self._findings)} batches that differ"
        if worst.may_be_rounding:
            raise NoVerdict(
                "it cannot be checked, because the reference's rounding could not be learnt "
                f"({self.unlearnt}), and rounding may explain this: {reason}"
            )
        raise WrongAnswer(reason)
