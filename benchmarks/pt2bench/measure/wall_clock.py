"""Where a run's time went, in seconds by activity."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator


class WallClock:
    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._start = time.monotonic()

    @contextlib.contextmanager
    def charge(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.seconds[activity] += time.monotonic() - start

    def move(self, seconds: float, source: str, target: str) -> None:
        self.seconds[source] -= seconds
        self.seconds[target] += seconds

    def split(self) -> dict[str, float]:
        total = time.monotonic() - self._start
        parts = {**self.seconds, "harness": total - sum(self.seconds.values()), "total": total}
        return {activity: round(seconds, 2) for activity, seconds in parts.items()}
