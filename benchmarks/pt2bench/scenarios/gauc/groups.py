"""Batches for GAUC, as arrays: samples in groups, drawn at random or read from a log."""

import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pt2bench.data import draws
from pt2bench.errors import InputError
from pt2bench.scenarios.gauc.case import Case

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
    return _read(
        case.data, case.user_column, case.label_column, case.score_column, case.weight_column
    )


@functools.lru_cache(maxsize=1)
def _read(path: str, *flags: str | None) -> Groups:
    from pt2bench.data.logs import read_log

    log = read_log(path, dict(zip(("user", "label", "score", "weight"), flags, strict=True)))
    print(log.summary, file=sys.stderr)
    user, label, score = (log.columns[role] for role in ("user", "label", "score"))
    weight = log.columns.get("weight")
    counted = np.ones(len(user), bool) if weight is None else weight > 0
    if not np.intersect1d(user[counted & (label == 1)], user[counted & (label == 0)]).size:
        raise InputError(f"{path}: no user has both a positive and a negative label, so no GAUC")
    dtype = np.float32 if _fits_float32(score, weight) else np.float64
    order = np.argsort(user, kind="stable")
    predictions, labels = (column[order].astype(dtype)[None] for column in (score, label))
    weights = None if weight is None else weight[order].astype(dtype)[None]
    return Groups(predictions, labels, np.bincount(user), weights, np.ones_like(labels))


def _fits_float32(scores: np.ndarray, weights: np.ndarray | None) -> bool:
    """Whether float32 would leave the answer as it is: no new tie, and no weight rounded."""
    distinct = np.unique(scores)
    with np.errstate(over="ignore"):
        exact_weights = weights is None or np.array_equal(weights.astype(np.float32), weights)
        return exact_weights and len(np.unique(distinct.astype(np.float32))) == len(distinct)
