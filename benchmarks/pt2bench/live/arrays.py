"""Keeps the strides of a numpy view, which pickle would make contiguous, and so quicker."""

import pickle
from typing import Any

import numpy as np


def is_strided(value: Any) -> bool:
    return type(value) is np.ndarray and not value.flags.forc


def reduce(view: np.ndarray) -> tuple[Any, ...]:
    base = view.base
    if type(base) is not np.ndarray or not base.flags.forc or view.dtype.hasobject:
        raise pickle.PicklingError("it is a strided view of memory that no array owns")
    offset = view.ctypes.data - base.ctypes.data
    return np.ndarray, (view.shape, view.dtype, base, offset, view.strides)
