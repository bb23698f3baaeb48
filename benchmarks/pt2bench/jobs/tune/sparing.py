"""Chooses the layers that a lossy plan keeps exact."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from pt2bench.protocol import LayersBlamed


@dataclass(frozen=True)
class Blame:
    """The layers' squared errors are taken to add up, as independent errors do."""

    layers: LayersBlamed

    def to_keep_exact(self, kept: Collection[str], share: float) -> tuple[str, ...]:
        """Add to `kept` until only this share of its error is left, at the least cost in work."""
        errors = self.layers.errors
        lowered = [path for path in errors if path not in kept]
        lowered.sort(key=lambda path: errors[path] / max(self.layers.work[path], 1), reverse=True)
        error = sum(errors[path] for path in lowered)
        allowed = share * error
        added = []
        for path in lowered:
            if error <= allowed:
                break
            added.append(path)
            error -= errors[path]
        return tuple(path for path in errors if path in kept or path in added)

    def share_of_work(self, paths: Iterable[str]) -> float:
        work = self.layers.work
        return sum(work[path] for path in paths) / max(sum(work.values()), 1)
