"""Keeps a pool from one Python call to the next, because its server takes seconds to start."""

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from pt2bench.errors import InputError
from pt2bench.processes.pool import CACHE_VARIABLES, WorkerPool

PASSING_VARIABLES = ("PYTEST_CURRENT_TEST", "TRITON_CACHE_DIR")
"""These change from call to call, and no library reads them as it is imported."""


@dataclass(frozen=True)
class _Kept:
    pool: WorkerPool
    conditions: object
    """What its server was started with, and cannot change."""
    thread: threading.Thread
    """The one that started its server. The kernel ends the server when that thread ends."""

    def suits(self, conditions: object) -> bool:
        outlasts_the_call = self.thread in (threading.main_thread(), threading.current_thread())
        return self.conditions == conditions and outlasts_the_call and self.pool.is_alive


_kept: _Kept | None = None
_lock = threading.Lock()
_of_the_parent: list[_Kept | None] = []


@contextlib.contextmanager
def borrowed(device: str, threads: int) -> Iterator[WorkerPool]:
    """Yield a pool whose server has been launched. Calls from several threads take turns."""
    global _kept
    variables = dict(os.environ)
    for name in (*PASSING_VARIABLES, *CACHE_VARIABLES):
        variables.pop(name, None)
    conditions = (device, threads, variables)  # numpy takes its threads as it is imported.
    with _lock:
        if _kept is not None and not _kept.suits(conditions):
            close()
        if _kept is None:
            _kept = _Kept(WorkerPool(device, threads), conditions, threading.current_thread())
            _kept.pool.launch()
        try:
            yield _kept.pool
        except InputError:  # A refusal is orderly, and the caller will soon try again.
            raise
        except BaseException:  # A worker may still be running.
            close()
            raise
        else:
            _kept.pool.delete_workers_logs()


@atexit.register
def close() -> None:
    """End the kept pool's server, and delete its scratch space."""
    global _kept
    closing, _kept = _kept, None
    if closing is not None:
        closing.pool.__exit__()


def _leave_to_the_parent() -> None:
    global _kept, _lock
    _of_the_parent.append(_kept)  # If it were collected, it would warn that its server still runs.
    _kept = None
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_leave_to_the_parent)
