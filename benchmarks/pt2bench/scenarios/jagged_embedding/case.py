"""The tables, the bags and the step."""

import math
import operator
import sys
from dataclasses import dataclass, replace
from itertools import cycle, islice

from pt2bench.errors import InputError
from pt2bench.scenario import param

STEPS = ("forward", "sgd", "adagrad")
DTYPES = ("float32", "bfloat16", "float16", "int8", "int4")
# Large enough that one missed update is far outside every dtype's tolerance.
LEARNING_RATE = 0.125
EPS = 1e-8
SCALE_AND_BIAS_BYTES = 4
EACH = "; or one for each table, as in 8:64"
# MLPerf's DLRM-DCNv2: the rows of each table, and its ids a bag.
DLRM_ROWS = (
    *(40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10),
    *(2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36),
)
DLRM_BAGS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)


@dataclass(frozen=True)
class Case:
    data: str | None = param(None, "a log of users and items, or a trace", file=True)
    user_column: str | None = param(None, "its name or number in --data", only_with="data")
    item_column: str | None = param(
        None,
        "its name or number; several tables as a:b or 15-40; the rest of each line as 2-",
        only_with="data",
    )
    step: str = param("forward", "lookup alone, or with an update", choices=STEPS)
    shape: str = param(
        "equal",
        "dlrm-dcnv2 takes MLPerf's sizes, capped by --rows and --bag",
        choices=("equal", "dlrm-dcnv2"),
        replaced_by="data",
    )
    tables: int = param(32, "how many, if no list says", minimum=1, replaced_by="data")
    rows: int | tuple[int, ...] = param(100_000, "in a table" + EACH, minimum=1, replaced_by="data")
    dim: int | tuple[int, ...] = param(128, "of a row" + EACH, minimum=1)
    batch: int = param(512, "bags for each table", minimum=1)
    bag: int | tuple[int, ...] = param(
        20, "mean ids in a bag" + EACH, minimum=0, replaced_by="data"
    )
    lengths: str = param(
        "fixed", "of bags or groups", choices=("fixed", "even", "skewed"), replaced_by="data"
    )
    zipf: float = param(0.0, "slope of id popularity; 0 is uniform", minimum=0, replaced_by="data")
    pooling: str = param("sum", "of a bag's rows", choices=("sum", "mean", "weighted"))
    dtype: str = param("float32", "of the tables; int8 and int4 are row-wise", choices=DTYPES)
    pages: str = param(
        "small",
        "of CPU tables, for all variants; own lets native alone ask for huge ones",
        choices=("small", "huge", "own"),
    )
    batches: int = param(3, "in the stream", minimum=1, replaced_by="data")
    seed: int = param(0, "of the stream", minimum=0, replaced_by="data")
    backend: str = "inductor"
    file_rows: tuple[int, ...] = param((), derived=True)
    header: bool | None = param(
        None, "whether --data has a header, if that is unclear", only_with="data"
    )
    quotes: str | None = param(
        None,
        "how --data writes quotes, if that is unclear",
        choices=("standard", "backslash", "none"),
        only_with="data",
    )
    encoding: str | None = param(None, "of --data, if that is not UTF-8", only_with="data")
    bag_in_cell: bool | None = param(
        None, "whether an item cell is a whole bag, if unclear", only_with="data"
    )

    def _sizes(self, mlperf: tuple[int, ...], own: int | tuple[int, ...]) -> tuple[int, ...]:
        if isinstance(own, tuple):
            return own
        sizes = [min(size, own) for size in mlperf] if self.shape == "dlrm-dcnv2" else [own]
        return tuple(islice(cycle(sizes), self.tables))

    @property
    def table_rows(self) -> tuple[int, ...]:
        return self.file_rows or self._sizes(DLRM_ROWS, self.rows)

    @property
    def table_bags(self) -> tuple[int, ...]:
        return self._sizes(DLRM_BAGS, self.bag)

    @property
    def table_dims(self) -> tuple[int, ...]:
        return self.dim if isinstance(self.dim, tuple) else (self.dim,) * len(self.table_rows)

    @property
    def bits(self) -> int:
        """Of a quantised weight; 0 for floats."""
        return {"int8": 8, "int4": 4}.get(self.dtype, 0)

    def row_bytes(self, dim: int) -> int:
        if self.bits:
            return SCALE_AND_BIAS_BYTES + dim * self.bits // 8
        return dim * (4 if self.dtype == "float32" else 2)


SKEWED = Case(tables=8, lengths="skewed", zipf=0.9)
DLRM = Case(shape="dlrm-dcnv2", tables=26, bag=100)
FULL_SHAPES = {
    "fbgemm-default": Case(),
    "skewed": replace(SKEWED, tables=32),
    "dlrm-dcnv2": replace(DLRM, rows=400_000, batch=2048),
    "half-mean": Case(dim=64, lengths="even", pooling="mean", dtype="float16"),
    "narrow-weighted": Case(
        tables=16, rows=500_000, dim=32, batch=2048, zipf=1.05, pooling="weighted"
    ),
}
QUANTIZED_SHAPES = {name.replace("half-", ""): case for name, case in FULL_SHAPES.items()}

PRESETS = {
    "smoke": {"tiny": Case(tables=3, rows=1000, dim=32, batch=32, lengths="skewed", zipf=0.9)},
    "quick": {
        "fbgemm-default": Case(),
        "skewed-8 step=adagrad": replace(SKEWED, step="adagrad"),
        "dlrm-dcnv2-50k step=sgd": replace(DLRM, rows=50_000, step="sgd"),
    },
    "full": {
        f"{name} step={step}": replace(case, step=step)
        for step in STEPS
        for name, case in FULL_SHAPES.items()
    }
    | {
        f"{name} {dtype=!s}": replace(case, dtype=dtype)
        for dtype in ("int8", "int4")
        for name, case in QUANTIZED_SHAPES.items()
    }
    | {
        f"one-table {dim=}": Case(
            tables=1, rows=min(600_000, 120_000_000 // dim), dim=dim, batch=2048
        )
        for dim in (1, 8, 24, 96, 200, 512)
    },
}


def prepare(case: Case) -> Case:
    lists = {name: x for name in ("rows", "dim", "bag") if isinstance(x := vars(case)[name], tuple)}
    if len(counts := set(map(len, lists.values()))) > 1:
        given = " and ".join(f"--{name} has {len(values)}" for name, values in lists.items())
        raise InputError(f"each list needs one value for each table, but {given}")
    if not case.data:
        return replace(case, tables=counts.pop()) if counts else case
    from pt2bench.scenarios.jagged_embedding.bags import MOST_BATCHES_FROM_FILE, from_file

    tables = from_file(case)
    if counts - {len(tables)}:
        raise InputError(f"--dim has {counts.pop()} values, and --data has {len(tables)} table(s)")
    bags, used = len(tables[0].lengths), case.batch * MOST_BATCHES_FROM_FILE
    if bags > used:
        print(
            f"timing the first {used:,} of {bags:,} bags; a larger --batch takes more",
            file=sys.stderr,
        )
    return replace(case, file_rows=tuple(table.rows for table in tables))


def footprint(case: Case) -> int:
    if case.data:
        return sum(map(operator.mul, case.file_rows, map(case.row_bytes, case.table_dims)))
    # Of absurdly many tables, only the first are listed; later ones repeat them.
    listed = replace(case, tables=min(case.tables, 1000 * len(DLRM_ROWS)))
    tables = sum(map(operator.mul, listed.table_rows, map(case.row_bytes, listed.table_dims)))
    stream = case.batches * case.batch * (16 * sum(listed.table_bags) + 8 * sum(listed.table_dims))
    return (tables + stream) * case.tables // listed.tables


def trains(case: Case) -> bool:
    return case.step != "forward" and not case.bits


def reads_one_table(case: Case) -> bool:
    return (len(case.file_rows) or case.tables) == 1 and case.step == "forward" and not case.bits


def shares_tables(case: Case) -> bool:
    return case.step == "forward" and case.pages == "small"


def shared_footprint(case: Case) -> int:
    return footprint(replace(case, batches=0)) if shares_tables(case) else 0


def tolerance(case: Case) -> float:
    """For 16-bit tables, in units of the last place.

    Two, because ATen rounds its output to them; and two more for an update, because fbgemm rounds
    the gradient to them, and the difference builds up in the weights over the stream.
    """
    units = 2 if case.step == "forward" else 4
    return {"float16": units * 2**-10, "bfloat16": units * 2**-7}.get(case.dtype, 1e-4)


def reduced(case: Case) -> Case:
    """Small enough for Triton's interpreter, with the same step, pooling, dtype and dim."""
    count = min(len(case.dim) if isinstance(case.dim, tuple) else case.tables, 2)

    def small(size: int | tuple[int, ...], most: float) -> int | tuple[int, ...]:
        if isinstance(size, tuple):
            return tuple(int(min(one, most)) for one in size[:count])
        return int(min(size, most))

    sizes = {
        "rows": small(case.rows, 50),
        "bag": small(case.bag, 4),
        "dim": small(case.dim, math.inf),
    }
    case = replace(case, data=None, file_rows=(), batch=min(case.batch, 6), batches=2)
    return replace(case, tables=count, **sizes)  # type: ignore[arg-type]
