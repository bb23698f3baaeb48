"""Batches for GAUC, as arrays: samples in groups, drawn at random or read from a log."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pt2bench.data import draws
from pt2bench.data.grouping import stable_order
from pt2bench.data.handover import Arrays, read_once
from pt2bench.data.packed import is_trace
from pt2bench.errors import InputError
from pt2bench.scenarios.gauc.case import Case

ROLES = ("user", "label", "score", "weight")
SCORE_STEPS = 1000  # Real scores tie, and so must these.


class Groups(NamedTuple):
    predictions: Any  # [tasks, n]
    labels: Any
    lengths: Any
    weights: Any
    """None when the case has no sample weights."""
    ones: Any
    """In place of those, for torchrec, which cannot do without."""


def stream(case: Case) -> Iterator[Groups]:
    for whole in [from_file(case)] if case.data else _drawn(case):
        size, offsets = case.batch or len(whole.lengths), draws.offsets_of(whole.lengths)
        for first in range(0, len(whole.lengths), size):
            lengths = whole.lengths[first : first + size]
            span = slice(offsets[first], offsets[first + len(lengths)])
            predictions, labels, weights, ones = (
                None if array is None else array[:, span].copy()
                for array in (whole.predictions, whole.labels, whole.weights, whole.ones)
            )
            yield Groups(predictions, labels, lengths.copy(), weights, ones)


def longest(case: Case) -> int:
    return case.file_longest or max(int(batch.lengths.max()) for batch in stream(case))


def _drawn(case: Case) -> Iterator[Groups]:
    rng = np.random.default_rng(case.seed)
    for number in range(case.batches):
        count = case.groups - number * case.groups // (8 * case.batches)
        lengths = draws.lengths(rng, count, case.length, case.lengths)
        shape = (case.tasks, int(lengths.sum()))
        chance = rng.random(shape)
        predictions = (np.ceil(chance * SCORE_STEPS) / SCORE_STEPS).astype(np.float32)
        labels = (rng.random(shape) < chance).astype(np.float32)
        weights = rng.uniform(0.1, 2, shape).astype(np.float32) if case.weighted else None
        yield Groups(predictions, labels, lengths, weights, np.ones_like(labels))


def from_file(case: Case) -> Groups:
    """The whole file as one batch, a group for each user."""
    flags = {role: vars(case)[f"{role}_column"] for role in ROLES}
    hints = {"header": case.header, "quotes": case.quotes, "encoding": case.encoding}
    arrays = read_once(_read, str(case.data), flags, hints)
    ones = np.ones_like(arrays["labels"])
    return Groups(
        arrays["scores"], arrays["labels"], arrays["lengths"], arrays.get("weights"), ones
    )


def _read(path: Path, flags: dict[str, str | None], hints: dict[str, Any]) -> Arrays:
    from pt2bench.data.logs import read_log

    if is_trace(path):
        raise InputError("it is an embedding trace, which has no labels or scores")
    log = read_log(path, flags, **hints)
    print(log.summary, file=sys.stderr)
    user, label, weight = log.columns["user"], log.columns["label"], log.columns.get("weight")
    counted, seen = slice(None) if weight is None else weight > 0, np.zeros((2, len(user)), bool)
    seen[label[counted], user[counted]] = True
    if not seen.all(0).any():
        raise InputError("no user has both a positive and a negative label, so no GAUC")
    with ThreadPoolExecutor(1) as thread:
        fits = thread.submit(_fits_float32, log.columns["score"], weight)
        order, roles = stable_order(user), log.columns.keys() - {"user"}
    dtype = np.float32 if fits.result() else np.float64
    arrays = {
        f"{role}s": log.columns[role][order].astype(dtype, copy=False)[None] for role in roles
    }
    return arrays | {"lengths": np.bincount(user)}


def _fits_float32(scores: np.ndarray, weights: np.ndarray | None) -> bool:
    """Whether float32 would leave the answer as it is: no new tie, and no weight rounded."""
    with np.errstate(over="ignore"):
        exact_weights = weights is None or np.array_equal(weights.astype(np.float32), weights)
        rounded = np.unique(scores).astype(np.float32)
    return exact_weights and bool((rounded[:-1] < rounded[1:]).all())
