"""Says what a group of parts is, where it is, and how it has changed."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pt2bench.causes import Cause
from pt2bench.measure.explaining.profiles import Facts
from pt2bench.parts import Part, Site

MOST_OPERATORS_NAMED = 2


class Half(NamedTuple):
    """One side of a group."""

    amounts: Mapping[Part, float]
    """The seconds or the bytes of each part."""
    facts: Mapping[Part, Facts]

    @property
    def total(self) -> float:
        return sum(self.amounts.values())

    @property
    def operators(self) -> list[str]:
        """The costliest first."""
        by_name: dict[str, float] = defaultdict(float)
        for part, amount in self.amounts.items():
            if part.operator is not None:
                by_name[part.operator] += amount
        return sorted(by_name, key=by_name.__getitem__, reverse=True)

    @property
    def calls(self) -> float:
        return sum(self.facts[part].calls for part in self.amounts)

    @property
    def shapes(self) -> list[str]:
        return [shape for part in self.amounts for shape in self.facts[part].shapes]


def cause_of(before: Half, after: Half) -> Cause:
    """Return a cause without its figures. It is named after the side where it costs more."""
    larger, smaller = (after, before) if after.total >= before.total else (before, after)
    by_site = _amounts_by_site(larger, smaller)
    module = _main_module(by_site)
    within = [site for site in by_site if module is None or _is_within(site.module, module)]
    main = max(within, key=by_site.__getitem__, default=None)
    if main is not None and module is None and by_site[main] < sum(by_site.values()) / 2:
        main = None
    classes = [site.module_class for site in within if site.module == module]
    lines = {site.line for site in by_site if site.line}
    costliest = max(larger.amounts, key=larger.amounts.__getitem__)
    operator = larger.operators[0] if larger.operators else None
    if costliest.operator is None and operator in smaller.operators:
        operator = None
    return Cause(
        module=module,
        module_class=classes[0] if classes else None,
        operator=operator,
        line=None if main is None else main.line,
        other_lines=len(lines) - bool(main and main.line),
        phase=costliest.phase,
        change=change_between(before, after, named_after_the_later=larger is after),
        seconds=None,
        seconds_low=None,
        seconds_high=None,
        bytes=None,
        share=None,
    )


def change_between(before: Half, after: Half, named_after_the_later: bool) -> str | None:
    """Describe what differs besides the cost. Return None if it looks like the same work."""
    if not before.amounts:
        return "new"
    if not after.amounts:
        return "gone"
    if set(before.operators) != set(after.operators):
        if named_after_the_later:
            return f"in the place of {_listed(before.operators)}"
        return f"replaced by {_listed(after.operators)}"
    if not math.isclose(before.calls, after.calls):
        return f"{round(after.calls, 1):g} calls where there were {round(before.calls, 1):g}"
    new_shapes = [shape for shape in after.shapes if shape not in before.shapes]
    old_shapes = [shape for shape in before.shapes if shape not in after.shapes]
    if any(new_shapes) and any(old_shapes):
        return _change_of_tensors(old_shapes[0], new_shapes[0])
    return None


def _change_of_tensors(old: str, new: str) -> str:
    old_shapes, _, old_dtype = old.partition(" in ")
    new_shapes, _, new_dtype = new.partition(" in ")
    if old_shapes == new_shapes:
        return f"in {new_dtype} where it was {old_dtype}"
    if old_dtype == new_dtype:
        return f"on {new_shapes} where it was {old_shapes}"
    return f"on {new} where it was {old}"


def _listed(operators: Sequence[str]) -> str:
    if len(operators) <= MOST_OPERATORS_NAMED:
        return " and ".join(operators) or "Python"
    return f"{operators[0]} and {len(operators) - 1} others"


def _amounts_by_site(larger: Half, smaller: Half) -> dict[Site, float]:
    """Share each part among its sites. If a fused kernel has gained some, only those count."""
    by_site: dict[Site, float] = defaultdict(float)
    for part, amount in larger.amounts.items():
        nodes = sum(site.nodes for site in part.sites)
        for site in part.sites:
            by_site[site._replace(nodes=1)] += max(amount, 0) * site.nodes / nodes
    known = {(site.module, site.code) for part in smaller.amounts for site in part.sites}
    new = {site: one for site, one in by_site.items() if (site.module, site.code) not in known}
    was_fused = any(len(part.sites) > 1 for part in smaller.amounts)
    is_fused = any(len(part.sites) > 1 for part in larger.amounts)
    return new if new and was_fused and is_fused else by_site


def _main_module(by_site: Mapping[Site, float]) -> str | None:
    """Return the innermost module that holds more than half of the cost."""
    by_module: Counter[str] = Counter()
    for site, amount in by_site.items():
        words = site.module.split(".") if site.module else []
        for count in range(1, len(words) + 1):
            by_module[".".join(words[:count])] += amount  # type: ignore[assignment]
    half = sum(by_site.values()) / 2
    return max((name for name in by_module if by_module[name] > half), key=len, default=None)


def _is_within(name: str | None, module: str) -> bool:
    return name is not None and f"{name}.".startswith(f"{module}.")
