"""The bags, and the padded block that they go into."""

from dataclasses import dataclass, replace

from pt2bench.scenario import param

STEPS = ("forward", "backward", "lookup")


@dataclass(frozen=True)
class Case:
    step: str = param("forward", "there and back, with gradients too, or a lookup", choices=STEPS)
    bags: int = param(512, "bags in a batch", minimum=1)
    length: int = param(20, "mean rows in a bag", minimum=0)
    lengths: str = param("even", "how the bags' lengths vary", choices=("fixed", "even", "skewed"))
    max_length: int = param(30, "length of the padded block; longer bags are cut", minimum=1)
    dim: int = param(128, "numbers in a row", minimum=1)
    rows: int = param(100_000, "rows in the table of a lookup", minimum=1)
    dtype: str = param("float32", "dtype of the rows", choices=("float32", "bfloat16", "float16"))
    batches: int = param(3, "batches in the stream", minimum=1)
    seed: int = param(0, "random seed of the stream", minimum=0)


SHAPES = {
    "even": Case(),
    "skewed": Case(lengths="skewed", max_length=200, dim=64, dtype="float16"),
    "scalars": Case(bags=16384, length=6, lengths="skewed", max_length=64, dim=1),
}


PRESETS = {
    "smoke": {"tiny": Case(bags=16, length=4, max_length=5, dim=8, rows=100)},
    "quick": {f"even step={step}": Case(step=step) for step in STEPS},
    "full": {
        f"{name} step={step}": replace(case, step=step)
        for step in STEPS
        for name, case in SHAPES.items()
    },
}


def footprint(case: Case) -> int:
    rows = case.bags * (2 * case.max_length + (2 + 2 * case.batches) * case.length)
    if case.step == "lookup":
        rows += case.rows
    return 4 * case.dim * rows


def reduced(case: Case) -> Case:
    """Shrink a case for Triton's interpreter."""
    return replace(
        case,
        bags=min(case.bags, 6),
        length=min(case.length, 4),
        max_length=min(case.max_length, 5),
        rows=min(case.rows, 100),
        batches=1,
    )
