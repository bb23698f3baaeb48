"""A model's modules by path, so that the driver can plan for it without importing torch."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

ROOT = ""


@dataclass(frozen=True)
class Outline:
    kinds: dict[str, str]
    """Each module's class, parents first."""
    blocks: list[str]
    linears: list[str]
    stock_layers: list[str]
    """torch's own modules without parts: one operation each, with nothing to fuse."""
    has_convolutions: bool = False
    uncalled: list[str] = field(default_factory=list)
    """Lists, and modules whose weights a parent reads. Compiling one would do nothing."""
    shapes_recur: bool = False
    """Every shape of input came more than once, so there may be no others."""

    def parts(self, parent: str) -> list[str]:
        """The outermost modules inside `parent` that are called."""
        found: list[str] = []
        uncalled = set(self.uncalled)
        for path in self.kinds:
            covered = found and is_within(path, found[-1])
            if path != parent and is_within(path, parent) and not (covered or path in uncalled):
                found.append(path)
        return found

    def around(self, regions: Iterable[str], left_out: Collection[str]) -> list[str]:
        """The largest modules in `regions` that would run none of `left_out`'s own code."""
        found = []
        for region in regions:
            holds_one = any(is_within(path, region) for path in left_out)
            found += self.around(self.parts(region), left_out) if holds_one else [region]
        return found

    def by_class(self, paths: Iterable[str]) -> tuple[list[str], list[str]]:
        """The repeated classes of which these are all the instances, and the paths left over."""
        paths = list(paths)
        chosen, everywhere = Counter(map(self.kinds.get, paths)), Counter(self.kinds.values())
        classes = [kind for kind, count in everywhere.items() if count == chosen[kind] > 1]
        return classes, [path for path in paths if self.kinds[path] not in classes]

    def label(self, path: str) -> str:
        return f"{path or 'the model itself'} ({self.kinds[path]})"


def is_within(path: str, ancestor: str) -> bool:
    return ancestor in (ROOT, path) or path.startswith(ancestor + ".")
