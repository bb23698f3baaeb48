"""Pairs the parts of two steps, so that code which only moved or was renamed meets itself."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from pt2bench.measure.explaining.profiles import Facts
from pt2bench.parts import BREAK, Part

# Parts pair up if their phase, their operator and these agree. The strictest come first.
LIKENESSES = (
    ("module", "code", "shapes"),
    ("module", "shapes"),
    ("code", "shapes"),
    ("module", "code"),
    ("shapes",),
    ("module",),
    ("code",),
)


@dataclass
class Group:
    """Parts that can be compared only as a whole. One side has none if the code is new."""

    before: list[Part] = field(default_factory=list)
    after: list[Part] = field(default_factory=list)


def groups_of(before: Mapping[Part, Facts], after: Mapping[Part, Facts]) -> list[Group]:
    groups = []
    partly_paired = []
    left = Group(list(before), list(after))
    for likeness in LIKENESSES:
        by_key: dict[Hashable, Group] = defaultdict(Group)
        for part in left.before:
            by_key[_key(part, before[part], likeness)].before.append(part)
        for part in left.after:
            by_key[_key(part, after[part], likeness)].after.append(part)
        left = Group()
        for group in by_key.values():
            if not (group.before and group.after):
                left.before += group.before
                left.after += group.after
            elif math.isclose(_calls(group.before, before), _calls(group.after, after)):
                groups.append(group)
            else:  # Another operator on its line may have taken over some of the calls.
                partly_paired.append(group)
    singles = [Group(before=[part]) for part in left.before]
    singles += [Group(after=[part]) for part in left.after]
    return groups + _joined_by_line(partly_paired + singles)


def _calls(parts: list[Part], facts: Mapping[Part, Facts]) -> float:
    return sum(facts[part].calls for part in parts)


def _key(part: Part, facts: Facts, likeness: tuple[str, ...]) -> Hashable:
    features = {
        "module": frozenset(site.module for site in part.sites),
        "code": frozenset(site.code for site in part.sites),
        "shapes": frozenset(facts.shapes),
    }
    return part.phase, part.operator, *(features[name] for name in likeness)


def _joined_by_line(groups: list[Group]) -> list[Group]:
    """Join what shares a line: a fused kernel with what it replaced, or one call with another."""
    joined: list[tuple[set[Hashable], Group]] = []
    for group in groups:
        lines = {line for part in group.before + group.after for line in _lines_of(part)}
        apart = []
        for other_lines, other in joined:
            if lines.isdisjoint(other_lines):
                apart.append((other_lines, other))
                continue
            lines |= other_lines
            group.before += other.before
            group.after += other.after
        joined = [*apart, (lines, group)]
    return [group for _, group in joined]


def _lines_of(part: Part) -> set[Hashable]:
    if part.operator == BREAK:  # It is a cause of its own.
        return set()
    return {(part.phase, site.module, site.code) for site in part.sites}
