"""A model's modules by path, so that the driver can plan for it without importing torch."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pt2bench.models.calls import Calls

ROOT = ""


@dataclass(frozen=True)
class Outline:
    kinds: dict[str, str]
    """Each module's class, parents first."""
    blocks: list[str]
    linears: list[str]
    stock_layers: list[str]
    """torch's own modules without parts: one operation each, with nothing to fuse."""
    uncalled: list[str] = field(default_factory=list)
    """Lists, and modules whose weights a parent reads. Compiling one would do nothing."""
    shapes_recur: bool = False
    """Whether every shape of input came more than once, so that there may be no others."""
    called_directly: list[str] = field(default_factory=list)
    """Parts that the step calls without the model's own `forward`, as `generate` an encoder."""
    convolutions: list[str] = field(default_factory=list)
    custom_layers: list[str] = field(default_factory=list)
    """Subclasses of Linear and Conv2d, whose own code a replacement would lose."""
    calls: Calls | None = None
    """None if the step is not for serving, or its inputs are not plain tensors and constants."""

    @property
    def has_convolutions(self) -> bool:
        return bool(self.convolutions)

    def parts(self, parent: str) -> list[str]:
        """Return the outermost modules inside `parent` that are called."""
        found: list[str] = []
        uncalled = set(self.uncalled)
        for path in self.kinds:
            if path == parent or not is_within(path, parent) or path in uncalled:
                continue
            # Parents come first, so only the latest one found can contain this module.
            if found and is_within(path, found[-1]):
                continue
            found.append(path)
        return found

    def around(self, regions: Iterable[str], left_out: Collection[str]) -> list[str]:
        """Return the largest modules in `regions` that would run none of `left_out`'s own code."""
        found = []
        for region in regions:
            if any(is_within(path, region) for path in left_out):
                found += self.around(self.parts(region), left_out)
            else:
                found.append(region)
        return found

    def by_class(self, paths: Iterable[str]) -> tuple[list[str], list[str]]:
        """Return the repeated classes that have every instance in `paths`, and the other paths."""
        paths = list(paths)
        in_paths = Counter(self.kinds[path] for path in paths)
        in_model = Counter(self.kinds.values())
        classes = [
            kind for kind, count in in_model.items() if count > 1 and in_paths[kind] == count
        ]
        others = [path for path in paths if self.kinds[path] not in classes]
        return classes, others

    def label(self, path: str) -> str:
        return f"{path or 'the model itself'} ({self.kinds[path]})"


def is_within(path: str, ancestor: str) -> bool:
    return ancestor in (ROOT, path) or path.startswith(ancestor + ".")
