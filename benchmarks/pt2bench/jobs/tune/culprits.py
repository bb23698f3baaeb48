"""Finds the smallest modules that show a plan's fault, by compiling fewer and fewer."""

from collections.abc import Callable, Sequence

from pt2bench.models.outline import Outline

Fails = Callable[[Sequence[str]], bool]
"""Whether the fault shows when only these modules are compiled."""


def smallest_culprits(outline: Outline, regions: Sequence[str], fails: Fails) -> list[str]:
    """Return one module, all of a class that is at fault, or several that fail only together."""
    suspects = _halved(list(regions), fails)
    while len(suspects) == 1:
        parts = outline.parts(suspects[0])
        if not parts or not fails(parts):
            return _with_its_class(suspects[0], outline, fails)
        suspects = _halved(parts, fails)
    return suspects


def _halved(suspects: list[str], fails: Fails) -> list[str]:
    while len(suspects) > 1:
        middle = len(suspects) // 2
        if fails(suspects[:middle]):
            suspects = suspects[:middle]
        elif fails(suspects[middle:]):
            suspects = suspects[middle:]
        else:
            break
    return suspects


def _with_its_class(culprit: str, outline: Outline, fails: Fails) -> list[str]:
    """A fault in a class's code is in every layer, and finding each in turn would take long."""
    kin = [
        path
        for path, kind in outline.kinds.items()
        if kind == outline.kinds[culprit] and path not in (culprit, *outline.uncalled)
    ]
    sample = dict.fromkeys([kin[-1], kin[len(kin) // 2]] if kin else [])
    return [culprit, *kin] if all(fails([path]) for path in sample) else [culprit]
