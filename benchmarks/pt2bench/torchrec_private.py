"""Every private torchrec API that the scenarios touch. `tests/test_private_apis.py` pins them."""

from collections.abc import Callable
from typing import Any


def gauc_functions() -> tuple[Callable[..., Any], Callable[[Any], Any]]:
    """The function behind `GAUCMetric.update`, and the one that turns its states into a value."""
    from torchrec.metrics.gauc import compute_window_auc, get_auc_states

    def value(states: Any) -> Any:
        return compute_window_auc(states["auc_sum"].double(), states["num_samples"].double())[
            "gauc"
        ]

    return get_auc_states, value
