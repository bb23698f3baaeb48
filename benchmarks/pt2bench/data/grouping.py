"""Brings each group's rows together."""

import numpy as np


def stable_order(groups: np.ndarray) -> np.ndarray:
    """As a stable argsort, for codes and counts under 2**31, and several times as fast."""
    packed = groups.astype(np.int64) << 32
    packed |= np.arange(len(groups))
    packed.sort()
    return packed.astype(np.uint32)
