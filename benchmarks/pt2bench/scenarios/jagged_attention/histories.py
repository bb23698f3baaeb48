"""The lengths of each batch's histories: drawn at random, or those of users in a log."""

from collections.abc import Iterator

import numpy as np

from pt2bench.data import bag_files, draws
from pt2bench.errors import InputError
from pt2bench.scenarios.jagged_attention.case import Case


def lengths_by_batch(case: Case, rng: np.random.Generator) -> Iterator[np.ndarray]:
    if not case.data:
        for _ in range(case.batches):
            drawn = draws.lengths(rng, case.batch, case.length, case.lengths)
            yield drawn.clip(1, case.max_length)
        return
    # A random sample, because logs are often sorted by something that goes with length.
    users = rng.permutation(of_file(case))[: case.batches * case.batch]
    for first in range(0, len(users), case.batch):
        yield users[first : first + case.batch].clip(max=case.max_length)


def of_file(case: Case) -> np.ndarray:
    """Return the length of each history in the log that is not empty."""
    by_column = bag_files.bags_of(case)["lengths"]
    if len(by_column) > 1:
        raise InputError(
            f"--data has {len(by_column)} columns of items, and a history is one; "
            "name it with --item-column"
        )
    (lengths,) = by_column
    return lengths[lengths > 0]
