"""Small logs, and ways to save and read them, for the reader's tests."""

import io
import shutil

import pyarrow as pa
import pyarrow.parquet

from pt2bench.data.logs import read_log
from pt2bench.scenarios import jagged_embedding
from pt2bench.scenarios.jagged_embedding import bags


def parquet(**columns):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), stream)
    return stream.getvalue()


ROLES = dict.fromkeys(("user", "label", "score", "weight"))
CLEAN = "user,label,score\n7,1,0.5\n8,0,0.25\n7,0,-1.5\n"
HASHES = [2**64 - 1, 2**64 - 2, 2**64 - 1]
RECORDS = {"userId": HASHES, "click": [True, False, False], "pred": [0.5, 0.25, -1.5]}
NOTED = "user,label,score,note\n7,1,0.5,{}\n8,0,0.25,{}\n7,0,-1.5,{}\n"
ROWS = [dict(zip(RECORDS, row, strict=True)) for row in zip(*RECORDS.values(), strict=True)]
PARQUET = parquet(**RECORDS | {"userId": pa.array(HASHES, pa.uint64())})
EXPECTED = {"user": [0, 1, 0], "label": [1, 0, 0], "score": [0.5, 0.25, -1.5]}
WHOLE_BAGS = [([0, 1, 2, 1, 3], [3, 2, 0])]
BY_USER = [([0, 0, 1], [2, 1, 0])]
NUMBERS = {"user_column": "1", "item_column": "2"}


def saved(tmp_path, content):
    """Write a file, or a folder of parts if `content` is a dict."""
    folder = tmp_path / "logs[1]"
    shutil.rmtree(folder, ignore_errors=True)
    parts = content if isinstance(content, dict) else {"": content}
    for name, data in parts.items():
        file = folder / "log" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data.encode() if isinstance(data, str) else data)
    return folder / "log"


def read(tmp_path, content, header=None, quotes=None, encoding=None, **flags):
    """Return the columns that GAUC would get, as lists."""
    log = read_log(
        saved(tmp_path, content), ROLES | flags, header=header, quotes=quotes, encoding=encoding
    )
    return {role: column.tolist() for role, column in log.columns.items()}


def bags_of(file, batch, **flags):
    stream = bags.stream(jagged_embedding.case.Case(data=str(file), batch=batch, **flags))
    return [[(t.ids.tolist(), t.lengths.tolist()) for t in tables] for tables in stream]


def whole_bags(tmp_path, content, **flags):
    """Return the one table of a log, as a list of ids for each bag."""
    case = jagged_embedding.case.Case(data=str(saved(tmp_path, content)), **flags)
    (table,) = bags.from_file(case)
    ids = iter(table.ids.tolist())
    return [[next(ids) for _ in range(length)] for length in table.lengths]


def numbered(lists):
    """Replace each id with its rank in order of first appearance."""
    ranks = {}
    return [[ranks.setdefault(one, len(ranks)) for one in ids] for ids in lists]
