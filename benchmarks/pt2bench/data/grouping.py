"""Brings each group's rows together."""

import numpy as np


def stable_order(groups: np.ndarray) -> np.ndarray:
    """Return what a stable argsort would, several times as fast, for codes and counts < 2**31."""
    # Sort each row's group and number as one integer. The low half is then the answer.
    packed = groups.astype(np.int64) << 32
    packed |= np.arange(len(groups))
    packed.sort()
    return packed.astype(np.uint32)
