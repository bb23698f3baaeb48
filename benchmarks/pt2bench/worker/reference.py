"""Reads the right answers for a case from the folder in which recorder.py stored them.

The folder has a file for each pass over the stream, named by its number, and one of facts.
"""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from pt2bench.worker.check import Expected
from pt2bench.worker.passes import load

PASSES = 2
"""The fewest passes to check. After a recompile, other code serves the first batches."""
FIRST_PASS = "0"
NEW_PASS = "new"
"""The file of the last pass, which is on inputs that the step has never seen."""


def growth_in(pass_number: int) -> float:
    """Return the factor on a declared tolerance, as differences build up in state."""
    return max((pass_number + 1) / PASSES, 1)


@dataclass
class Facts:
    """What was learnt about a reference, beside its answers."""

    passes: int = 1
    """The number of recorded passes over the stream. It is 1 if every pass gives the same."""
    uncomparable: list[str] = field(default_factory=list)
    """The parts of the answer that the check cannot judge, each with the reason."""
    has_new_pass: bool = False
    overwritten: list[list[str]] = field(default_factory=list)
    """The places in the answer that a later step of the reference changes."""
    why_rounding_is_unknown: str | None = None
    """Why the rounding could not be learnt. None if it was learnt, or is not needed."""

    @classmethod
    def read(cls, folder: Path) -> "Facts":
        return cls(**json.loads((folder / "facts").read_bytes()))

    def write(self, folder: Path) -> None:
        (folder / "facts").write_text(json.dumps(dataclasses.asdict(self)))


class Reference:
    """The recorded answers. Only one pass is in memory at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.facts = Facts.read(folder)
        self.passes = self.facts.passes
        self.stateless = self.passes == 1
        self._loaded: dict[str, list[Expected]] = {}

    def whole_pass(self, pass_number: int) -> list[Expected]:
        return self._load(str(min(pass_number, self.passes - 1)))

    def new_pass(self) -> list[Expected]:
        return self._load(NEW_PASS)

    def expected(self, pass_number: int, position: int) -> Expected:
        return self.whole_pass(pass_number)[position]

    def growth(self, pass_number: int) -> float:
        """Return the factor on a declared tolerance in this pass."""
        return 1 if self.stateless else growth_in(pass_number)

    def unload(self) -> None:
        self._loaded = {}

    def _load(self, name: str) -> list[Expected]:
        if name not in self._loaded:
            self._loaded = {name: load(self._folder / name)}
        return self._loaded[name]
