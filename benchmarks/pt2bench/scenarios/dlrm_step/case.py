"""The sizes of the DLRM, and the optimizer of its tables."""

from dataclasses import dataclass

from pt2bench.scenario import param


@dataclass(frozen=True)
class Case:
    features: int = param(26, "sparse features, each with a table", minimum=1)
    rows: int = param(20_000, "rows in each table", minimum=1)
    dim: int = param(64, "numbers in a row", minimum=1)
    batch: int = param(512, "samples in a batch", minimum=1)
    bag: int = param(8, "mean ids in a bag", minimum=0)
    zipf: float = param(0.9, "slope of id popularity; 0 is uniform", minimum=0)
    optimizer: str = param(
        "sgd", "the tables' optimizer; adagrad is row-wise", choices=("sgd", "adagrad")
    )
    batches: int = param(3, "batches in the stream", minimum=1)


PRESETS = {
    "smoke": {"tiny": Case(features=3, rows=100, dim=8, batch=16, bag=3)},
    "quick": {"criteo-like": Case()},
    "full": {
        f"criteo-like {optimizer=!s}": Case(optimizer=optimizer) for optimizer in ("sgd", "adagrad")
    },
}


def footprint(case: Case) -> int:
    """Estimate the bytes of the tables, a dense gradient, temporaries and activations."""
    return 4 * case.features * case.dim * (3 * case.rows + 8 * case.batch)
