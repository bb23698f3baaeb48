"""An item cell may hold one id, none, or a whole bag."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pt2bench.data.logs.values import Column, compact_ids, has, ids


class Items(NamedTuple):
    ids: np.ndarray
    rows: np.ndarray
    """The row that each id is in."""
    are_bags: bool
    remark: str


def items(db: Any, column: Column, bags: bool | None) -> Items:
    cells, remark = compact_ids(column.cells), ""
    rows = np.arange(len(cells), dtype=np.int32)
    if bags is not False and cells.type == pa.string() and _any_list(cells):
        lists = db.cursor().from_arrow(pa.table({"x": cells})).select("try_cast(x AS VARCHAR[])")
        cells = lists.to_arrow_table().column(0)
        cause = "{} is no list, though others are; --bag-in-cell false reads each cell as one id"
        column.reject(pc.and_(cells.is_null(), has(column.cells, r"\S")), cause)
    if are_bags := pa.types.is_list(cells.type):
        cells, rows = pc.list_flatten(cells), rows[pc.list_parent_indices(cells)]
    if cells.type == pa.string() and pc.any(pc.match_substring(cells, " ")).as_py():
        cells = pc.utf8_trim_whitespace(cells)
        words = " ".join(cells.filter(pc.match_substring(cells, " "))[:1000].to_pylist()).split()
        if (
            words
            and bags is None
            and not (bags := _are_ids(words, "" if are_bags else column.name))
        ):
            remark = f"; spaces in '{column.name}' do not part ids, unless --bag-in-cell true"
        if bags:
            cells = pc.utf8_split_whitespace(cells)
            cells, rows = pc.list_flatten(cells), rows[pc.list_parent_indices(cells)]
    filled = pc.not_equal(cells, "") if cells.type == pa.string() else pc.equal(cells, cells)
    if not pc.all(filled, skip_nulls=False).as_py():
        cells, rows = cells.filter(filled), rows[filled.fill_null(False).to_numpy()]
    found = ids(Column(column.name, cells, lambda at: column.place(rows[at])))
    return Items(found, rows, are_bags or bool(bags), remark)


def _any_list(cells: Any) -> bool:
    return pc.any(pc.starts_with(cells, "[")).as_py()


def _are_ids(words: list[str], name: str) -> bool:
    """Titles have spaces too, but few of their words have digits."""
    with_digits = np.mean([bool(re.fullmatch(r"[\w.-]*\d[\w.-]*", word)) for word in words])
    return bool(with_digits > 0.9 or re.search("(?i)history|_seq", name))
