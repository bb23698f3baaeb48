"""The C++ core's structures and functions, as ctypes sees them.

Each structure has the fields of its namesake in the C++, in the same order.
"""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, Structure, c_double, c_int64, c_void_p

import torch
from torch import Tensor

from pt2bench_kernels.native.build import library

BAD_INPUT = -1
# The cause that is left when the checks find none.
TOO_LARGE = "the input is too large for the native kernels"
# `Format` in format.h, by a table's dtype or by the bits of a quantised one.
FORMATS = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2, 8: 3, 4: 4}
# `Weighting` in gauc.cpp.
WEIGHTINGS = {"equal": 0, "impressions": 1, "positives": 2}


class Integers(Structure):
    """An array of ids or offsets, in offsets.h."""

    _fields_ = (("data", c_void_p), ("is_int64", c_int64))


class Lookup(Structure):
    """Tables and a batch of bags, in pooled.h."""

    _fields_ = (
        ("weights", c_void_p),
        ("features", c_void_p),
        ("ids", Integers),
        ("offsets", Integers),
        ("scales", c_void_p),
        ("feature_count", c_int64),
        ("keys", c_int64),
        ("batch", c_int64),
        ("id_count", c_int64),
        ("width", c_int64),
        ("widest", c_int64),
        ("padding", c_int64),
        ("format", c_int64),
    )


class Rule(Structure):
    """An optimizer's settings and state, in pooled.h."""

    _fields_ = (
        ("rate", c_void_p),
        ("momentum", c_void_p),
        ("eps", c_void_p),
        ("seed", c_void_p),
        ("only_finite", c_int64),
    )


class Layout(Structure):
    """The places of bags on the jagged side and the padded one, in layout.cpp."""

    _fields_ = (
        ("offsets", Integers),
        ("jagged_rows", c_int64),
        ("bags", c_int64),
        ("max_length", c_int64),
        ("row_bytes", c_int64),
    )


class Groups(Structure):
    """The samples of a GAUC, in gauc.cpp."""

    _fields_ = (
        ("scores", c_void_p),
        ("labels", c_void_p),
        ("weights", c_void_p),
        ("lengths", c_void_p),
        ("group_count", c_int64),
        ("sample_count", c_int64),
        ("tasks", c_int64),
        ("is_float64", c_int64),
        ("weighting", c_int64),
    )


class Heads(Structure):
    """A tensor of `[total, heads, dim]`, in attention.h."""

    _fields_ = (
        ("data", c_void_p),
        ("row_stride", c_int64),
        ("head_stride", c_int64),
        ("dim", c_int64),
    )


class Attention(Structure):
    """The arguments and results of jagged attention, in attention.h."""

    _fields_ = (
        ("q", Heads),
        ("k", Heads),
        ("v", Heads),
        ("out", Heads),
        ("log_sums", c_void_p),
        ("offsets", Integers),
        ("targets", Integers),
        ("sequences", c_int64),
        ("total", c_int64),
        ("heads", c_int64),
        ("window", c_int64),
        ("causal", c_int64),
        ("is_softmax", c_int64),
        ("format", c_int64),
        ("scale", c_double),
        ("divisor", c_double),
    )


class AttentionGradients(Structure):
    """The gradients of jagged attention, in attention_backward.cpp."""

    _fields_ = (("out", Heads), ("q", Heads), ("k", Heads), ("v", Heads))


# Each function also takes the number of threads, last, and returns an int64.
PARAMETERS: dict[str, dict[str, type]] = {
    "pooled_lookup": {"lookup": POINTER(Lookup), "out": c_void_p},
    "one_table_lookup": {
        "table": c_void_p,
        "rows": c_int64,
        "dim": c_int64,
        "ids": c_void_p,
        "id_count": c_int64,
        "offsets": c_void_p,
        "bags": c_int64,
        "is_int64": c_int64,
        "mean": c_int64,
        "out": c_void_p,
    },
    "max_lookup": {"lookup": POINTER(Lookup), "out": c_void_p, "chosen": c_void_p},
    "sample_gradient": {"lookup": POINTER(Lookup), "gradient": c_void_p, "out": c_void_p},
    "pooled_update_scratch": {"lookup": POINTER(Lookup)},
    "pooled_update": {
        "lookup": POINTER(Lookup),
        "rule": POINTER(Rule),
        "gradient": c_void_p,
        "scratch": c_void_p,
        "scratch_bytes": c_int64,
    },
    "jagged_to_padded": {
        "layout": POINTER(Layout),
        "values": c_void_p,
        "padded": c_void_p,
        "padding": c_void_p,
        "element_bytes": c_int64,
    },
    "padded_to_jagged": {"layout": POINTER(Layout), "padded": c_void_p, "values": c_void_p},
    "padded_lookup": {
        "layout": POINTER(Layout),
        "table": c_void_p,
        "table_rows": c_int64,
        "indices": POINTER(Integers),
        "padded": c_void_p,
    },
    "gauc_sums": {
        "groups": POINTER(Groups),
        "sums": c_void_p,
        "scratch": c_void_p,
        "scratch_bytes": c_int64,
    },
    "attention_forward_scratch": {"attention": POINTER(Attention)},
    "attention_forward": {"attention": POINTER(Attention), "scratch": c_void_p},
    "attention_backward_scratch": {"attention": POINTER(Attention)},
    "attention_backward": {
        "attention": POINTER(Attention),
        "gradients": POINTER(AttentionGradients),
        "scratch": c_void_p,
    },
}
_INPUT = 1  # ctypes' flag for a parameter that the caller gives.


@functools.cache
def function(name: str) -> Callable[..., int]:
    """Return one of the core's functions, which takes its arguments by name."""
    parameters = {**PARAMETERS[name], "threads": c_int64}
    prototype = ctypes.CFUNCTYPE(c_int64, *parameters.values())
    flags = tuple((_INPUT, parameter) for parameter in parameters)
    return prototype((name, library()), flags)


def address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def integers(tensor: Tensor) -> Integers:
    return Integers(data=tensor.data_ptr(), is_int64=tensor.dtype == torch.int64)
