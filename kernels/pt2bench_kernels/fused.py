"""Holds the gradients of a backward pass until it ends, when a fused optimizer applies them.

Until then a checkpointed lookup may run again, and must find the weights as they were.
"""

import threading
import weakref
from collections.abc import Callable

from pt2bench_kernels import backward_pass
from pt2bench_kernels.lookup_gradient import LookupGradient, merged

Update = Callable[[LookupGradient], None]


class _Waiting:
    """What one module has received. The backward pass owns it, and calls it at its end."""

    def __init__(self, update: Update) -> None:
        self.update = update
        self.lookups: list[LookupGradient] = []

    def __call__(self) -> None:
        with _lock:
            del _waiting[self.update]
        if self.lookups:
            self.update(merged(self.lookups))


_waiting: weakref.WeakValueDictionary[Update, _Waiting] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def update_at_end(update: Update, *lookups: LookupGradient) -> None:
    """Call `update` once, with all its lookups, at the end of the first pass that asks for it."""
    with _lock:
        waiting = _waiting.get(update)
        if waiting is None:
            waiting = _waiting[update] = _Waiting(update)
            backward_pass.call_at_end(waiting)
        waiting.lookups += lookups
