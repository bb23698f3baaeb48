"""From an item column to its ids. A cell may hold one id, none, or a whole bag."""

from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pt2bench.data.logs import bag_marks
from pt2bench.data.logs.values import HIVE_NULLS, Column, compact_ids, has, ids


class Items(NamedTuple):
    ids: np.ndarray
    rows: np.ndarray
    """The row that each id is in."""
    are_bags: bool


def read_items(db: duckdb.DuckDBPyConnection, column: Column, bag_in_cell: bool | None) -> Items:
    cells = compact_ids(column.cells)
    rows = np.arange(len(cells), dtype=np.int32)
    if _is_text(cells) and bag_in_cell is not False:
        cells = _as_lists(db, column, bag_in_cell)
    are_bags = pa.types.is_list(cells.type)
    if are_bags:
        cells, rows = _flattened(cells, rows)
        cells = compact_ids(cells)
    if are_bags and _is_text(cells) and bag_in_cell is not False and _is_numpy_array(cells):
        cells, rows = _flattened(pc.utf8_split_whitespace(cells), rows)

    is_filled = _is_filled(cells)
    if not pc.all(is_filled).as_py():
        cells = cells.filter(is_filled)
        rows = rows[is_filled.to_numpy()]
    each_id = Column(column.name, cells, lambda at: column.place(rows[at]))
    if are_bags and _is_text(cells):
        cause = "{} stands for ids that were left out when an array was printed; save it as a list"
        each_id.reject(pc.equal(cells, "..."), cause)
    return Items(ids(each_id), rows, are_bags or bool(bag_in_cell))


def _is_text(cells: Any) -> bool:
    return cells.type == pa.string()


def _as_lists(db: duckdb.DuckDBPyConnection, column: Column, bag_in_cell: bool | None) -> Any:
    """Return a column of text as lists if its cells are bags, and otherwise as it is."""
    cells = pc.utf8_trim_whitespace(column.cells)
    if pc.any(pc.starts_with(cells, "[")).as_py():
        return _parsed_lists(db, column._replace(cells=cells))
    mark = bag_marks.find_mark(column._replace(cells=cells), bag_in_cell)
    if mark is None:
        return column.cells
    if mark == " ":
        return pc.utf8_split_whitespace(cells)
    if mark in bag_marks.CONTROL_MARKS:
        # Ali-CCP and Hive's maps put a value after each id, behind \x03.
        cells = pc.replace_substring_regex(cells, f"\x03[^{mark}]*", "")
    return pc.split_pattern(cells, mark)


def _parsed_lists(db: duckdb.DuckDBPyConnection, column: Column) -> Any:
    """Parse lists as JSON or Python writes them."""
    texts = db.cursor().from_arrow(pa.table({"cell": column.cells}))
    lists = texts.select("try_cast(cell AS VARCHAR[])").to_arrow_table().column(0)
    cause = "{} is no list, though others are; --bag-in-cell false reads each cell as one id"
    column.reject(pc.and_(lists.is_null(), has(column.cells, r"\S")), cause)
    return lists


def _flattened(lists: Any, rows: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the lists' elements, and the row of each."""
    return pc.list_flatten(lists), rows[pc.list_parent_indices(lists)]


def _is_numpy_array(elements: Any) -> bool:
    """Return whether lists' elements are several ids each, as `[3 8 5]` has no commas."""
    spaced = elements.filter(pc.match_substring(elements, " "))
    words = " ".join(spaced[: bag_marks.CELLS_TO_SAMPLE].to_pylist()).split()
    return bag_marks.are_ids([word for word in words if word != "..."])


def _is_filled(cells: Any) -> Any:
    if not _is_text(cells):
        return pc.invert(cells.is_null(nan_is_null=True))
    is_empty = pc.is_in(pc.utf8_trim_whitespace(cells).fill_null(""), pa.array(["", *HIVE_NULLS]))
    return pc.invert(is_empty)
