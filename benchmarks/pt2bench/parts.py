"""The parts into which a step is cut, to explain a difference."""

from typing import Any, NamedTuple, Self

# The phases, besides a forward pass.
BACKWARD = "backward"
OPTIMIZER = "optimizer"

# What stands in the place of an operator's name.
GUARDS = "guards"
WRAPPERS = "compile wrappers"
BREAK = "graph break"
FUSED = "fused kernel of "


class Site(NamedTuple):
    module: str | None
    module_class: str | None
    line: str | None
    """As `model.py:14`."""
    code: str | None
    """The text of that line. It is never stored."""
    nodes: int = 1
    """How many nodes of a fused kernel came from here."""


class Part(NamedTuple):
    phase: str | None
    operator: str | None
    """None for Python outside any operator."""
    sites: tuple[Site, ...]
    """One, but several for a fused kernel, and none for what belongs to no line."""

    @classmethod
    def from_json(cls, fields: list[Any]) -> Self:
        phase, operator, sites = fields
        return cls(phase, operator, tuple(Site(*site) for site in sites))
