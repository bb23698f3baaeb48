"""The causes of a difference, as they are stored. docs/explain.md describes the keys."""

from dataclasses import dataclass, field
from typing import TypedDict


class Cause(TypedDict):
    module: str | None
    module_class: str | None
    operator: str | None
    line: str | None
    other_lines: int
    phase: str | None
    change: str | None
    seconds: float | None
    seconds_low: float | None
    seconds_high: float | None
    bytes: int | None
    share: float | None


@dataclass(frozen=True)
class Explanation:
    """Its fields are keys of a verdict, and of a row's `extra`."""

    causes: list[Cause] = field(default_factory=list)
    unexplained: float | None = None
    """What the causes leave of the measured difference, in seconds or bytes."""
    explain_error: str | None = None
    """Why no causes could be looked for."""


def amount_of(cause: Cause) -> float:
    return cause["seconds"] or cause["bytes"] or 0
