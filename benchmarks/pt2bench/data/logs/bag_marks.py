"""Decides whether the cells of an item column are whole bags, and what parts their ids."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from pt2bench.data.logs.values import Column, has
from pt2bench.errors import InputError

CONTROL_MARKS = "\x01\x02"  # Ali-CCP's and Hive's. No id has one.
PRINTED_MARKS = "^|;, "
ANY_MARK = f"[{CONTROL_MARKS} ,;|^]"
BAG_NAME = re.compile("history|_seq", re.IGNORECASE)
ID = re.compile(r"(?=\D*\d)[\w.-]+")  # A word with a digit.
THOUSANDS = re.compile(r"\d{1,3}(,\d{3}){1,3}")
CELLS_TO_SAMPLE = 1000
PARTS_TO_SAMPLE = 100  # Of each cell.
RARE = 0.1


def find_mark(column: Column, bag_in_cell: bool | None) -> str | None:
    """Return the character that parts the ids in a column of trimmed text, if there is one."""
    marked = column.cells.filter(has(column.cells, ANY_MARK))
    if not len(marked):
        return None
    sample = marked[: 10 * CELLS_TO_SAMPLE].unique()[:CELLS_TO_SAMPLE].to_pylist()
    mark = _likeliest_mark(sample)
    if bag_in_cell or mark in CONTROL_MARKS or BAG_NAME.search(column.name):
        return mark

    could_be_thousands = all(map(THOUSANDS.fullmatch, sample))
    if could_be_thousands and any(",0" in cell for cell in sample):
        return None  # A bag would not write 74 as 074.

    bags = [cell.split(mark) for cell in sample if mark in cell]
    filled = pc.sum(pc.not_equal(column.cells, "")).as_py()
    is_rare = len(marked) < RARE * filled
    if are_ids([part for bag in bags for part in bag[:PARTS_TO_SAMPLE]]):
        # Such a cell may be one id, as in shop|sku or 1,234,567.
        same_length = len(marked) == filled and len({len(bag) for bag in bags}) == 1
        could_be_one_id = same_length or could_be_thousands
        if not is_rare and (mark == " " or not could_be_one_id):
            return mark
    elif is_rare or (mark in ", " and _are_titles(sample, marked)):
        return None

    row = pc.index(pc.match_substring(column.cells, mark), True).as_py()
    raise InputError(
        f"{column.describe(row)} could be one id or several, parted by {mark!r}; "
        "pass --bag-in-cell false for one, or true for several"
    )


def are_ids(words: list[str]) -> bool:
    """Return whether nine words in ten have a digit, as those of titles do not."""
    words = [word.strip() for word in words if word.strip()]
    return sum(bool(ID.fullmatch(word)) for word in words) > 0.9 * len(words)


def _likeliest_mark(sample: list[str]) -> str:
    counts = {mark: sum(mark in cell for cell in sample) for mark in CONTROL_MARKS + PRINTED_MARKS}
    for mark in CONTROL_MARKS:
        if counts[mark]:
            return mark
    # Spaces come last, because they also follow other marks and stand within names.
    most = max(counts.values())
    return next(mark for mark in PRINTED_MARKS if counts[mark] >= most / 2)


def _are_titles(sample: list[str], cells: pa.ChunkedArray) -> bool:
    """Return whether the cells have capitals or recur whole, as titles and names do."""
    vocabulary = {word for cell in sample for word in re.findall(r"\w+", cell)}
    if len(vocabulary) < len(sample) / 2:
        return False  # Bags of words recombine a few of them.
    with_capitals = sum(cell != cell.lower() for cell in sample)
    first_cells = cells[: 100 * CELLS_TO_SAMPLE]
    return with_capitals > len(sample) / 2 or len(first_cells.unique()) < 0.9 * len(first_cells)
