"""The sizes that the torchrec scenarios share."""

from dataclasses import dataclass

from pt2bench.scenario import param

NEEDS = ("fbgemm", "torchrec")


@dataclass(frozen=True)
class SparseShape:
    features: int = param(4, "sparse features, each with a table", minimum=1)
    rows: int = param(1000, "rows in each table", minimum=1)
    dim: int = param(16, "numbers in a row", minimum=1)
    batch: int = param(128, "samples on each rank", minimum=1)
    bag: int = param(5, "mean ids in a bag", minimum=0)
    batches: int = param(6, "batches in the stream", minimum=1)


def footprint(case: SparseShape) -> int:
    """Estimate the bytes of the tables, a dense gradient, and a copy for each checked step."""
    return 4 * case.features * case.rows * case.dim * (2 + 2 * case.batches)
