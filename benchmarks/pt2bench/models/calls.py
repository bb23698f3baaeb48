"""How a model is called, so that a plan can be exported and warmed up for whole ranges of sizes."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

BATCH = "batch"
LENGTH = "length"
MOST_RANGES_CROSSED = 3
Sizes = dict[str, int]


@dataclass(frozen=True)
class TensorArgument:
    shape: list[int | str]
    """Each size is a number, or the name of a range."""
    dtype: str
    low: int | float
    high: int | float


@dataclass(frozen=True)
class Calls:
    method: str
    """`forward` or `generate`."""
    names: list[str]
    """Those of the parameters that may be given by position."""
    positional: int
    tensors: dict[str, TensorArgument]
    constants: dict[str, Any]
    ranges: dict[str, tuple[int, int]]
    """The least and the most of each size that may vary."""
    timed: list[Sizes]
    """The sizes of the inputs that are timed."""
    is_declared: bool
    """Whether the user gave a range. Otherwise the ranges are those of the inputs."""
    device: str

    def typical(self) -> Sizes:
        """Return sizes to trace with. They are above 1 and differ, or torch would assume so."""
        sizes: Sizes = {}
        for name, (low, high) in self.ranges.items():
            usual = max(self.timed[0][name], 2)
            unused = [size for size in (usual, usual + 1, usual - 1) if size not in sizes.values()]
            fitting = [size for size in unused if max(low, 2) <= size <= high]
            sizes[name] = fitting[0] if fitting else usual
        return sizes

    def ends(self) -> list[Sizes]:
        """Return the corners of the ranges, the largest first."""
        if len(self.ranges) > MOST_RANGES_CROSSED:
            corners = list(zip(*self.ranges.values(), strict=True))
        else:
            corners = list(itertools.product(*self.ranges.values()))
        return [dict(zip(self.ranges, corner, strict=True)) for corner in reversed(corners)]

    def to_warm_up(self) -> list[Sizes]:
        if self.is_declared:
            return _distinct([self.typical(), *self.ends()])
        return _distinct(self.timed)

    def to_check(self) -> list[Sizes]:
        """Return the ends, and two shapes between them that neither timing nor warming up saw."""
        between = []
        for shares in ((1 / 3, 2 / 3), (2 / 3, 1 / 3)):
            pairs = zip(self.ranges, itertools.cycle(shares), strict=False)
            between.append({name: self._unseen(name, share) for name, share in pairs})
        return _distinct([*self.ends(), *between])

    def _unseen(self, name: str, share: float) -> int:
        low, high = self.ranges[name]
        aim = math.floor(low * (high / max(low, 1)) ** share)
        seen = {sizes[name] for sizes in [*self.timed, *self.to_warm_up()]}
        return next((size for size in range(aim, high) if size not in seen), aim)


def _distinct(shapes: list[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.items()): sizes for sizes in shapes}.values())


def describe_ranges(ranges: dict[str, Any]) -> str:
    """Return words such as "batch 1 to 32 and length 4 to 256"."""
    return " and ".join(f"{name} {low} to {high}" for name, (low, high) in ranges.items())
