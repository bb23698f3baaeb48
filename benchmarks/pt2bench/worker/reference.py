"""Reads the right answers for a case from the folder in which recorder.py stored them.

The folder has a file for each pass over the stream, named by its number, and one of facts.
Once the rounding has been learnt, `NAME-scales` holds the error scales of the pass `NAME`.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pt2bench.answers import Place
from pt2bench.worker.check import Check, Expected
from pt2bench.worker.comparison import Mismatch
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
    may_learn_rounding: bool = False
    """Whether the check would allow for rounding, and nothing has needed it yet."""
    repeats: bool | None = None
    """Whether another process gives the very same answers. None until rounding is needed."""
    why_rounding_is_unknown: str | None = None
    """Why the rounding could not be learnt, if that was tried and failed."""

    @classmethod
    def read(cls, folder: Path) -> "Facts":
        return cls(**json.loads((folder / "facts").read_bytes()))

    def write(self, folder: Path) -> None:
        (folder / "facts").write_text(json.dumps(dataclasses.asdict(self)))


def scales_file(folder: Path, name: str) -> Path:
    return folder / f"{name}-scales"


def read_pass(folder: Path, name: str) -> list[Expected]:
    """Return the answers of one pass, with their rounding if that has been learnt."""
    answers: list[Expected] = load(folder / name)
    learnt = scales_file(folder, name)
    if learnt.exists():
        for expected, scales in zip(answers, load(learnt), strict=True):
            expected.scales = scales
    return answers


class Reference:
    """The recorded answers. Only one pass is in memory at a time."""

    def __init__(self, folder: Path, learn_rounding: Callable[[], None]) -> None:
        """`learn_rounding` returns when other processes have added the rounding to the folder."""
        self._folder = folder
        self._learn_rounding = learn_rounding
        self.facts = Facts.read(folder)
        self.passes = self.facts.passes
        self.stateless = self.passes == 1
        self._loaded: dict[str, list[Expected]] = {}

    def pass_name(self, pass_number: int) -> str:
        return str(min(pass_number, self.passes - 1))

    def whole_pass(self, name: str) -> list[Expected]:
        if name not in self._loaded:
            self._loaded = {name: read_pass(self._folder, name)}
        return self._loaded[name]

    def worst(
        self, check: Check, leaves: Mapping[Place, Any], name: str, position: int
    ) -> Mismatch | None:
        """Compare an answer with that of one batch in the named pass.

        Rounding is slow to learn and only ever allows more, so it is left until an answer needs it.
        """
        if self.facts.may_learn_rounding:
            if check.passes(leaves, self.whole_pass(name)[position]):
                return None
            self._learn_rounding()
            self.facts = Facts.read(self._folder)
            self.unload()
        return check.worst(leaves, self.whole_pass(name)[position])

    def growth(self, pass_number: int) -> float:
        """Return the factor on a declared tolerance in this pass."""
        return 1 if self.stateless else growth_in(pass_number)

    def unload(self) -> None:
        self._loaded = {}
