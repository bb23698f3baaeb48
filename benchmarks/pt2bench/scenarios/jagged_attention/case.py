"""The histories, the heads and the step."""

from dataclasses import dataclass, replace

from pt2bench.errors import InputError
from pt2bench.scenario import Normwise, param

STEPS = ("forward", "backward", "hstu")
ACTIVATIONS = ("silu", "softmax")
HSTU_LAYERS = 2


@dataclass(frozen=True)
class Case:
    data: str | None = param(None, "a log of users and items, for its lengths", file=True)
    user_column: str | None = param(None, "name or number of the users' column", only_with="data")
    item_column: str | None = param(None, "name or number of the items' column", only_with="data")
    step: str = param(
        "forward", "attention alone, with its gradients, or in a whole model", choices=STEPS
    )
    activation: str = param("silu", "HSTU's, or SASRec's and BERT4Rec's", choices=ACTIVATIONS)
    causal: bool = param(True, "whether a row sees only itself and earlier ones")
    batch: int = param(256, "histories in a batch", minimum=1)
    length: int = param(32, "mean of a history, before it is cut", minimum=1, replaced_by="data")
    lengths: str = param(
        "skewed",
        "how the histories' lengths vary",
        choices=("fixed", "even", "skewed"),
        replaced_by="data",
    )
    max_length: int = param(200, "longer histories are cut to this", minimum=1)
    heads: int = param(4, "attention heads", minimum=1)
    dim: int = param(64, "numbers in a head", minimum=1)
    rows: int = param(100_000, "rows in HSTU's table of items", minimum=1)
    dtype: str = param("float32", "dtype of q, k and v", choices=("float32", "bfloat16", "float16"))
    batches: int = param(3, "batches in the stream", minimum=1)
    seed: int = param(0, "random seed of the stream", minimum=0)
    backend: str = "inductor"
    header: bool | None = param(
        None, "whether --data has a header, if that is unclear", only_with="data"
    )
    quotes: str | None = param(
        None,
        "how --data writes quotes, if that is unclear",
        choices=("standard", "backslash", "none"),
        only_with="data",
    )
    encoding: str | None = param(None, "encoding of --data, if that is not UTF-8", only_with="data")
    bag_in_cell: bool | None = param(
        None, "whether an item cell is a whole history, if unclear", only_with="data"
    )


SHORT = Case()
LONG = Case(batch=32, length=320, max_length=1024)


def _full_preset() -> dict[str, Case]:
    cases = {}
    for activation in ACTIVATIONS:
        for step in ("forward", "backward"):
            for name, case in (("short", SHORT), ("long", LONG)):
                label = f"{name} activation={activation} step={step}"
                cases[label] = replace(case, activation=activation, step=step)
    cases["short activation=softmax causal=False"] = replace(
        SHORT, activation="softmax", causal=False
    )
    cases["short step=hstu"] = replace(SHORT, batch=128, step="hstu")
    return cases


PRESETS = {
    "smoke": {"tiny": Case(batch=8, length=6, max_length=20, heads=2, dim=16, rows=100)},
    "quick": {"short-64": replace(SHORT, batch=64)},
    "full": _full_preset(),
}


def has_softmax(case: Case) -> bool:
    return case.activation == "softmax"


def prepare(case: Case) -> Case:
    if case.step == "hstu" and (has_softmax(case) or not case.causal or case.dtype != "float32"):
        raise InputError("--step hstu is causal, with --activation silu and --dtype float32")
    if case.data:
        from pt2bench.scenarios.jagged_attention.histories import of_file

        of_file(case)  # A bad file is refused here, before any worker starts.
    return case


def footprint(case: Case) -> int:
    """Estimate the bytes of a worker, as a mean: only the padded variants hold whole squares."""
    width = case.heads * case.dim
    rows = case.batch * (case.max_length if case.data else min(case.length, case.max_length))
    squares = case.batch * case.heads * case.max_length**2
    if case.step == "hstu":
        return 4 * (width * (3 * case.rows + 20 * HSTU_LAYERS * rows) + HSTU_LAYERS * squares)
    return 4 * (width * rows * (4 * case.batches + 8) + squares)


def tolerance(case: Case) -> float:
    if case.step == "hstu":
        return Normwise(1e-3)
    if case.dtype == "float32":
        return 1e-4
    # The peers round the scores and the weights to 16 bits too, and not only the result.
    return Normwise({"float16": 4 * 2**-10, "bfloat16": 4 * 2**-7}[case.dtype])


def reduced(case: Case) -> Case:
    """Shrink a case for Triton's interpreter, with the same step, activation, dtype and dim."""
    return replace(
        case,
        data=None,
        batch=min(case.batch, 3),
        length=min(case.length, 20),
        max_length=min(case.max_length, 40),
        heads=1,
        rows=min(case.rows, 100),
        batches=1,
    )
