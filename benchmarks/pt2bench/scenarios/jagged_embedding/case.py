"""The tables, the bags and the step."""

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
    40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10,
    2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36,
)  # fmt: skip
DLRM_BAGS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)


@dataclass(frozen=True)
class Case:
    data: str | None = param(None, "a log of users and items, or a trace", file=True)
    user_column: str | None = param(None, "name or number of the users' column", only_with="data")
    item_column: str | None = param(
        None,
        "name or number of the items' column; a:b or 15-40 for several; 2- for the rest of a line",
        only_with="data",
    )
    step: str = param("forward", "lookup alone, or with an update", choices=STEPS)
    shape: str = param(
        "equal",
        "dlrm-dcnv2 takes MLPerf's sizes, capped by --rows and --bag",
        choices=("equal", "dlrm-dcnv2"),
        replaced_by="data",
    )
    tables: int = param(
        32, "number of tables, unless a list gives it", minimum=1, replaced_by="data"
    )
    rows: int | tuple[int, ...] = param(
        100_000, "rows in a table" + EACH, minimum=1, replaced_by="data"
    )
    dim: int | tuple[int, ...] = param(128, "numbers in a row" + EACH, minimum=1)
    batch: int = param(512, "bags for each table", minimum=1)
    bag: int | tuple[int, ...] = param(
        20, "mean ids in a bag" + EACH, minimum=0, replaced_by="data"
    )
    lengths: str = param(
        "fixed",
        "how the bags' lengths vary",
        choices=("fixed", "even", "skewed"),
        replaced_by="data",
    )
    zipf: float = param(0.0, "slope of id popularity; 0 is uniform", minimum=0, replaced_by="data")
    pooling: str = param(
        "sum", "how a bag's rows are combined", choices=("sum", "mean", "weighted")
    )
    dtype: str = param("float32", "dtype of the tables; int8 and int4 are row-wise", choices=DTYPES)
    pages: str = param(
        "small",
        "page size of CPU tables, for all variants; own lets native alone ask for huge ones",
        choices=("small", "huge", "own"),
    )
    batches: int = param(3, "batches in the stream", minimum=1, replaced_by="data")
    seed: int = param(0, "random seed of the stream", minimum=0, replaced_by="data")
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
    encoding: str | None = param(None, "encoding of --data, if that is not UTF-8", only_with="data")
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
        """The bits in a quantised weight, or 0 for floats."""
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


def _full_preset() -> dict[str, Case]:
    cases = {}
    for step in STEPS:
        for name, case in FULL_SHAPES.items():
            cases[f"{name} step={step}"] = replace(case, step=step)
    for dtype in ("int8", "int4"):
        for name, case in QUANTIZED_SHAPES.items():
            cases[f"{name} dtype={dtype}"] = replace(case, dtype=dtype)
    for dim in (1, 8, 24, 96, 200, 512):
        rows = min(600_000, 120_000_000 // dim)
        cases[f"one-table dim={dim}"] = Case(tables=1, rows=rows, dim=dim, batch=2048)
    return cases


PRESETS = {
    "smoke": {"tiny": Case(tables=3, rows=1000, dim=32, batch=32, lengths="skewed", zipf=0.9)},
    "quick": {
        "fbgemm-default": Case(),
        "skewed-8 step=adagrad": replace(SKEWED, step="adagrad"),
        "dlrm-dcnv2-50k step=sgd": replace(DLRM, rows=50_000, step="sgd"),
    },
    "full": _full_preset(),
}


def _tables_listed(case: Case) -> int | None:
    """Return the number of tables that the lists in --rows, --dim and --bag imply, if any."""
    sizes = {"rows": case.rows, "dim": case.dim, "bag": case.bag}
    counts = {name: len(size) for name, size in sizes.items() if isinstance(size, tuple)}
    if len(set(counts.values())) > 1:
        given = " and ".join(f"--{name} has {count}" for name, count in counts.items())
        raise InputError(f"each list needs one value for each table, but {given}")
    return max(counts.values(), default=None)


def prepare(case: Case) -> Case:
    listed = _tables_listed(case)
    if not case.data:
        return case if listed is None else replace(case, tables=listed)
    from pt2bench.scenarios.jagged_embedding.bags import MOST_BATCHES_FROM_FILE, from_file

    tables = from_file(case)
    if listed is not None and listed != len(tables):
        raise InputError(f"--dim has {listed} values, and --data has {len(tables)} table(s)")
    bags = len(tables[0].lengths)
    used = case.batch * MOST_BATCHES_FROM_FILE
    if bags > used:
        print(
            f"timing the first {used:,} of {bags:,} bags; a larger --batch takes more",
            file=sys.stderr,
        )
    return replace(case, file_rows=tuple(table.rows for table in tables))


def _table_bytes(case: Case) -> int:
    shapes = zip(case.table_rows, case.table_dims, strict=False)
    return sum(rows * case.row_bytes(dim) for rows, dim in shapes)


def footprint(case: Case) -> int:
    if case.data:
        return _table_bytes(case)
    # Of absurdly many tables, only the first are listed; later ones repeat them.
    listed = replace(case, tables=min(case.tables, 1000 * len(DLRM_ROWS)))
    sample_bytes = 24 * sum(listed.table_bags) + 8 * sum(listed.table_dims)
    stream_bytes = case.batches * case.batch * sample_bytes
    return (_table_bytes(listed) + stream_bytes) * case.tables // listed.tables


def trains(case: Case) -> bool:
    return case.step != "forward" and not case.bits


def reads_one_table(case: Case) -> bool:
    tables = len(case.file_rows) or case.tables
    return tables == 1 and case.step == "forward" and not case.bits


def can_be_stacked(case: Case) -> bool:
    tables = len(case.file_rows) or case.tables
    has_one_dim = not isinstance(case.dim, tuple) or len(set(case.dim)) == 1
    return tables > 1 and has_one_dim and not case.bits


def shared_footprint(case: Case) -> int:
    return footprint(replace(case, batches=0)) if case.pages == "small" else 0


def tolerance(case: Case) -> float:
    """Return the check's tolerance, which for 16-bit tables is a few units of the last place.

    Two units allow for ATen, which rounds its output to 16 bits. An update gets two more, because
    fbgemm rounds the gradient too, and the difference builds up in the weights over the stream.
    """
    units = 2 if case.step == "forward" else 4
    return {"float16": units * 2**-10, "bfloat16": units * 2**-7}.get(case.dtype, 1e-4)


def reduced(case: Case) -> Case:
    """Shrink a case for Triton's interpreter, with the same step, pooling, dtype and dim."""
    tables = len(case.dim) if isinstance(case.dim, tuple) else case.tables
    tables = min(tables, 2)

    def capped(size: int | tuple[int, ...], most: int) -> int | tuple[int, ...]:
        if isinstance(size, tuple):
            return tuple(min(one, most) for one in size[:tables])
        return min(size, most)

    return replace(
        case,
        data=None,
        file_rows=(),
        tables=tables,
        rows=capped(case.rows, 50),
        dim=case.dim[:tables] if isinstance(case.dim, tuple) else case.dim,
        bag=capped(case.bag, 4),
        batch=min(case.batch, 6),
        batches=2,
    )
