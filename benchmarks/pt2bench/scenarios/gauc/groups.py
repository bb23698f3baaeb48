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

SCORE_STEPS = 1000  # Real scores tie, and so must these.


class Groups(NamedTuple):
    predictions: Any  # [tasks, n]
    labels: Any
    lengths: Any
    weights: Any
    """None when the case has no sample weights."""
    ones: Any
    """Weights of 1, for torchrec, which always needs weights."""


def stream(case: Case) -> Iterator[Groups]:
    if case.data:
        yield from _in_batches(from_file(case), case.batch)
    else:
        for drawn in _drawn(case):
            yield from _in_batches(drawn, case.batch)


def _in_batches(whole: Groups, groups_in_a_batch: int | None) -> Iterator[Groups]:
    size = groups_in_a_batch or len(whole.lengths)
    offsets = draws.offsets_of(whole.lengths)
    for first in range(0, len(whole.lengths), size):
        lengths = whole.lengths[first : first + size]
        span = slice(offsets[first], offsets[first + len(lengths)])
        yield Groups(
            predictions=whole.predictions[:, span].copy(),
            labels=whole.labels[:, span].copy(),
            lengths=lengths.copy(),
            weights=None if whole.weights is None else whole.weights[:, span].copy(),
            ones=whole.ones[:, span].copy(),
        )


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
    """Read the whole file as one batch, with a group for each user."""
    flags = {
        "user": case.user_column,
        "label": case.label_column,
        "score": case.score_column,
        "weight": case.weight_column,
    }
    hints = {"header": case.header, "quotes": case.quotes, "encoding": case.encoding}
    arrays = read_once(_read, str(case.data), flags, hints)
    return Groups(
        predictions=arrays["scores"],
        labels=arrays["labels"],
        lengths=arrays["lengths"],
        weights=arrays.get("weights"),
        ones=np.ones_like(arrays["labels"]),
    )


def _read(path: Path, flags: dict[str, str | None], hints: dict[str, Any]) -> Arrays:
    from pt2bench.data.logs import read_log

    if is_trace(path):
        raise InputError("it is an embedding trace, which has no labels or scores")
    log = read_log(path, flags, **hints)
    print(log.summary, file=sys.stderr)
    user = log.columns["user"]
    weight = log.columns.get("weight")
    if not _some_user_has_both_labels(user, log.columns["label"], weight):
        raise InputError("no user has both a positive and a negative label, so no GAUC")
    with ThreadPoolExecutor(1) as thread:
        fits = thread.submit(_fits_float32, log.columns["score"], weight)
        order = stable_order(user)
    dtype = np.float32 if fits.result() else np.float64

    arrays = {}
    for role in log.columns.keys() - {"user"}:
        column = log.columns[role][order].astype(dtype, copy=False)
        arrays[f"{role}s"] = column[None]  # A file has one task.
    arrays["lengths"] = np.bincount(user)
    return arrays


def _some_user_has_both_labels(
    user: np.ndarray, label: np.ndarray, weight: np.ndarray | None
) -> bool:
    counted = slice(None) if weight is None else weight > 0
    seen = np.zeros((2, len(user)), bool)  # By label and user.
    seen[label[counted], user[counted]] = True
    return bool(seen.all(axis=0).any())


def _fits_float32(scores: np.ndarray, weights: np.ndarray | None) -> bool:
    """Return whether float32 leaves the answer as it is: no new tie, and no weight rounded."""
    with np.errstate(over="ignore"):
        exact_weights = weights is None or np.array_equal(weights.astype(np.float32), weights)
        rounded = np.unique(scores).astype(np.float32)
    return exact_weights and bool((rounded[:-1] < rounded[1:]).all())
