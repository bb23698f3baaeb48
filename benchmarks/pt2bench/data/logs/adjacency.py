"""Recognises lines that hold a user and then all their items, as LightGCN's files do."""

import itertools
import re

from pt2bench.data.logs.columns import matches
from pt2bench.data.logs.layout import Layout, split
from pt2bench.data.logs.request import Request
from pt2bench.data.logs.text import CONTENT
from pt2bench.errors import InputError

LINES_TO_SAMPLE = 1000


def start_of_bag(body: str, layout: Layout, request: Request) -> int | None:
    """Return the position from which each line's fields are one bag, or None for a table."""
    if "item" not in request.flags or request.bag_in_cell is False:
        return None
    start = _last_named_position(layout, request)
    users = matches("user", request.flags["user"], layout.names)
    if start is None or any(at >= start for at in users):
        return None

    lines = itertools.islice(filter(CONTENT.search, body.split("\n")), LINES_TO_SAMPLE)
    rows = [_filled_fields(line, layout.separator) for line in lines]
    bags = [row[start:] for row in rows if len(row) > start]
    has_gaps = any("" in row for row in rows)
    kinds = {_kind(cell) for bag in bags for cell in bag}
    lengths = {len(bag) for bag in bags}
    if has_gaps or len(kinds) != 1 or kinds == {"other"} or lengths == {1}:
        return None

    owners = [row[at] for row in rows for at in users if at < len(row)]
    one_line_each = len(set(owners)) == len(owners)
    # A table may have two lengths, if its last column is optional.
    has_many_lengths = len(lengths) > 2
    if one_line_each and has_many_lengths and kinds == {"id"}:
        return start
    if has_many_lengths or (one_line_each and (len(lengths) == 2 or _share_their_values(bags))):
        number = start + 1
        raise InputError(
            f"the fields after column {number} could be more items or other columns; pass "
            f"--item-column {number}- to read the rest of each line as a bag, or "
            f"--bag-in-cell false to read column {number} alone"
        )
    return None


def _last_named_position(layout: Layout, request: Request) -> int | None:
    """Return the position of the item column, if there is one and no later column has a name."""
    flag = request.flags["item"] or ""
    # The first line may be a user without items.
    found = (
        [int(flag) - 1] if re.fullmatch(r"[1-9]\d*", flag) else matches("item", flag, layout.names)
    )
    if len(found) != 1:
        return None
    later_names = layout.names[found[0] + 1 :]
    if any(name.strip() and not name.isdecimal() for name in later_names):
        return None
    return found[0]


def _filled_fields(line: str, separator: str) -> list[str]:
    """Split a line, without the empty cells that a spreadsheet pads it with."""
    fields = [field.strip() for field in split(line, separator)]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _kind(cell: str) -> str:
    if not re.fullmatch(r"[\w-]+|\d+\.0", cell):
        return "other"
    return "id" if re.search(r"\d", cell) else "word"


def _share_their_values(bags: list[list[str]]) -> bool:
    """Return whether the first items recur in later fields, as they would not in a table."""
    firsts = {bag[0] for bag in bags}
    seconds = {bag[1] for bag in bags}
    later = {cell for bag in bags for cell in bag[1:]}
    is_rating = len(seconds) < len(firsts) / 2
    return len(firsts & later) > len(firsts) / 4 and len(firsts) > 5 and not is_rating
