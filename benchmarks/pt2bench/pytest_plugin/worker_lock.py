"""Lets a test run alone under pytest-xdist, because any other test would take CPU time from it."""

import contextlib
import fcntl
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class WorkerLock:
    """A lock that ordinary tests share, and that a test which compares holds alone.

    It uses `lockf`, whose locks no forked child inherits, so a worker's crash always frees them.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._queue = folder / f"{name}.queue"
        self._running = folder / f"{name}.running"

    @classmethod
    def of(cls, config: Any) -> "WorkerLock":
        """Return the lock of the session that a worker with this pytest config belongs to."""
        # Local workers' temporary folders lie side by side, in one that pytest cleans up.
        own_folder = config.getoption("basetemp")
        folder = Path(own_folder).parent if own_folder else Path(tempfile.gettempdir())
        return cls(folder, f"pt2bench-{config.workerinput['testrunuid']}")

    @contextlib.contextmanager
    def held(self, alone: bool) -> Iterator[None]:
        with self._running.open("a+") as running:
            # No test starts while one waits here, or a test that must be alone could wait for ever.
            with self._queue.open("a+") as queue:
                fcntl.lockf(queue, fcntl.LOCK_EX)
                fcntl.lockf(running, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            yield
