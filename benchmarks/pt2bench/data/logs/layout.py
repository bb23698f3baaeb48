"""Finds the separator and the header of a text log, from its first lines."""

import csv
import enum
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pt2bench.data.logs.columns import matches
from pt2bench.data.logs.limits import MOST_COLUMNS, require_few_columns
from pt2bench.data.logs.request import Request
from pt2bench.data.logs.text import CONTENT, Text
from pt2bench.errors import InputError

# Of two that fit equally well, the earlier is taken.
STRONG_SEPARATORS = ("\t", "|", ";", "::", ",")
WEAK_SEPARATORS = ("\x01", " ")  # These more often part the ids within a cell.
SEPARATORS = STRONG_SEPARATORS + WEAK_SEPARATORS
DOUBLE_COLON_NAMES = ("user", "item", "rating", "timestamp")
LINES_TO_SEARCH = 100
COMMENT = re.compile(r"^[#%] ")  # As SNAP and KONECT start their files, and NumPy a header.
NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)
NO_VALUE = re.compile(r"\W*(n/?a?n?|null|none|unknown)?\W*", re.IGNORECASE)
MADE_UP_NAME = re.compile(r"(_c|[vx]|col(umn)?[ _]?)\d+", re.IGNORECASE)  # By Spark, R or Polars.


class Layout(NamedTuple):
    separator: str
    names: list[str]
    lines_above: int
    """Of the first row."""


class Shape(enum.IntEnum):
    WORD = 0
    CODE = 1  # A word with a digit.
    NUMBER = 2


def shape_of(cell: str) -> Shape:
    if not re.search(r"\d", cell):
        return Shape.WORD
    return Shape.NUMBER if NUMBER.fullmatch(cell) else Shape.CODE


def for_csv_module(text: str, separator: str) -> str:
    """Replace `::` with one character, as Python's csv module requires of a separator."""
    return text.replace("::", "\x1f") if separator == "::" else text


def split(line: str, separator: str) -> list[str]:
    delimiter = for_csv_module(separator, separator)
    lines = [for_csv_module(line, separator)]
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def find_layout(text: Text, request: Request) -> Layout:
    """Return the layout that the head of a text shows."""
    numbered = enumerate(text.head.split("\n"), text.lines_above)
    filled = ((at, line) for at, line in numbered if CONTENT.search(line))
    lines = dict(itertools.islice(filled, LINES_TO_SEARCH))
    named = _layout_by_names(lines, request)
    if named is not None:
        return named

    if not request.header:
        lines = _below_comments(lines)
    first = min(lines)
    separator = max(SEPARATORS, key=lambda one: _fit(one, list(lines.values())))
    top, *rows = (split(line, separator) for line in lines.values())
    if separator != "::" and not _numbered_flags(request):
        require_few_columns(len(top))
    has_header = request.header
    if has_header is None:
        has_header = separator != "::" and _is_header(top, rows, request)
    if has_header is None:
        raise InputError(f"line {first + 1} may be a header; pass --header true or false")
    if has_header:
        return Layout(separator, top, first + 1)

    names = [str(number) for number in range(1, len(top) + 1)]
    if separator == "::":
        names[: len(DOUBLE_COLON_NAMES)] = DOUBLE_COLON_NAMES
    elif not _numbered_flags(request):
        raise InputError("it seems to have no header; give numbers, as in --user-column 1")
    return Layout(separator, names, first)


def _below_comments(lines: dict[int, str]) -> dict[int, str]:
    """Drop the comments at the top, unless there is nothing else."""
    first = next((at for at, line in lines.items() if not COMMENT.match(line)), 0)
    return {at: line for at, line in lines.items() if at >= first}


def _numbered_flags(request: Request) -> dict[str, str]:
    flags = request.flags.items()
    return {role: flag for role, flag in flags if flag and re.fullmatch(r"[\d:-]+", flag)}


def _layout_by_names(lines: dict[int, str], request: Request) -> Layout | None:
    """Take for the header the first of the lines that name the most roles, if any names one."""
    if request.header is False:
        return None
    last_line = lines[max(lines)].rstrip()
    has_strong_separator = any(one in last_line for one in STRONG_SEPARATORS)
    best = None
    best_rank = (0, 0, False, 0)
    for (at, line), separator in itertools.product(lines.items(), SEPARATORS):
        names = split(COMMENT.sub("", line), separator)
        roles = _count_named_roles(names, request)
        if not roles:
            continue
        is_strong = separator in STRONG_SEPARATORS
        if (
            not is_strong
            and has_strong_separator
            and len(names) != len(split(last_line, separator))
        ):
            continue  # A title, such as "Export of user and item".
        rank = (roles, -at, is_strong and len(names) > 1, len(names))
        if rank > best_rank:
            best = Layout(separator, names, at + 1)
            best_rank = rank
    return best


def _count_named_roles(names: list[str], request: Request) -> int:
    if len(names) > MOST_COLUMNS:
        return 0
    numbered = _numbered_flags(request)
    named = []
    for role, flag in request.flags.items():
        if matches(role, None if role in numbered else flag, names):
            named.append(role)
    if len(named) == 1 and named[0] in numbered:
        return 0  # A row may hold the word "click".
    return len(named)


def _fit(separator: str, lines: list[str]) -> tuple[int, ...]:
    """Rank a separator of lines without names. One that parts a bag gives uneven counts."""
    rows = [split(line, separator) for line in lines]
    width, count = Counter(map(len, rows)).most_common(1)[0]
    is_even = width > 1 and count >= 0.9 * len(rows)
    is_common = sum(len(row) > 1 for row in rows) >= len(rows) / 2
    first_cell = rows[0][0]
    is_strong = separator in STRONG_SEPARATORS
    if not is_strong:
        # It must follow an id. The space in a name or in a time of day is even too.
        is_even = is_even and bool(re.fullmatch(r"(?=\D*\d)\w+", first_cell))
    has_decimal_comma = separator in "\t;" and shape_of(first_cell) == Shape.NUMBER
    comes_first = has_decimal_comma or not re.search(r"[\t|;,]\S", first_cell)
    return is_even, is_common and is_strong, is_common, comes_first, len(rows[0])


def _is_header(top: list[str], rows: list[list[str]], request: Request) -> bool | None:
    """Return whether a first line without known names is a header, or None if that is unclear."""
    if _counts_its_columns(top, rows):
        return None
    if Shape.NUMBER in map(shape_of, top):
        return False
    if all(map(MADE_UP_NAME.fullmatch, top)) and not any(MADE_UP_NAME.match(r[0]) for r in rows):
        return True
    signs = set()
    for role, flag in _numbered_flags(request).items():
        for at in matches(role, flag, top):
            below = [row[at] for row in rows if at < len(row) and row[at]]
            signs.add(_is_column_name(role, top[at], below))
    if True in signs and False in signs:
        return None
    if signs == {None}:
        return True if any(map(_is_word_over_numbers, zip(top, *rows, strict=False))) else None
    return False not in signs


def _counts_its_columns(top: list[str], rows: list[list[str]]) -> bool:
    """Return whether a line is 0,1,2 and so on, as pandas names columns that have no name."""
    is_table = all(len(row) == len(top) for row in rows)
    return is_table and len(top) > 2 and top == [str(at) for at in range(len(top))]


def _is_column_name(role: str, cell: str, below: list[str]) -> bool | None:
    """Return whether a column's first cell is its name, or None if nothing tells."""
    if below and shape_of(cell) < min(map(shape_of, below)):
        return True
    if shape_of(cell) != Shape.WORD or cell in below:
        return False
    return True if matches(role, None, [cell]) else None


def _is_word_over_numbers(column: Sequence[str]) -> bool:
    first, *below = column
    shapes = {shape_of(cell) for cell in below if cell}
    return shapes == {Shape.NUMBER} and not NO_VALUE.fullmatch(first)
