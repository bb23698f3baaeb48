"""From cells to arrays. A cell that is invalid or ambiguous stops the read with its place."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pt2bench.data.logs.request import Place
from pt2bench.errors import InputError

NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
ROUNDED_ID = r"^-?\d(?:[.,]\d+[eE]\+?|[eE]\+)\d{2}$|^-?\d{16,}\.0$"
WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
HIVE_NULLS = ("\\N", "__HIVE_DEFAULT_PARTITION__")
INVISIBLE = "\N{ZERO WIDTH NO-BREAK SPACE}\N{ZERO WIDTH SPACE}"  # The first starts a joined file.
MISSING = "the value is missing"
LOST_DIGITS = "{} has been through a float and lost digits; save ids as text"
LONGEST_SHOWN = 60
has = pc.match_substring_regex


class Column(NamedTuple):
    name: str
    cells: Any
    place: Place

    def describe(self, row: int, cause: str = "{}") -> str:
        """Return a cell's place and the `cause`, in which `{}` stands for the cell."""
        value = str(self.cells[row].as_py())
        if len(value) > LONGEST_SHOWN:
            value = value[:LONGEST_SHOWN] + "…"
        return f"{self.place(row)}, column '{self.name}': {cause.format(repr(value))}"

    def reject(self, is_bad: Any, cause: str) -> None:
        """Refuse the first cell for which `is_bad` is true, if there is one."""
        if pc.any(is_bad).as_py():
            raise InputError(self.describe(pc.index(is_bad, True).as_py(), cause))

    def text(self) -> Any:
        """Return the cells as trimmed text, of which none may be missing."""
        text = pc.utf8_trim_whitespace(self.cells.cast(pa.string())).fill_null("")
        self.reject(pc.is_in(text, pa.array(["", *HIVE_NULLS])), MISSING)
        return text

    def distinct(self) -> tuple["Column", np.ndarray]:
        """Return each value once, in order of first appearance, and each cell's index in them."""
        self.reject(self.cells.is_null(nan_is_null=True), MISSING)
        coded = self.cells.dictionary_encode().combine_chunks()
        codes = coded.indices.to_numpy()

        def first_place(code: int) -> str:
            return self.place(int((codes == code).argmax()))

        return Column(self.name, coded.dictionary, first_place), codes


def compact_ids(cells: Any) -> Any:
    """Return ids as integers, which are far quicker to tell apart, if that loses no spelling."""
    if cells.type != pa.string():
        return cells
    has_leading_zero = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
    if pc.any(has_leading_zero).as_py():
        return cells
    try:
        return cells.cast(pa.uint64())
    except pa.ArrowInvalid:
        return cells


def ids(column: Column) -> np.ndarray:
    """Number the ids from 0, in order of first appearance."""
    distinct, codes = column._replace(cells=compact_ids(column.cells)).distinct()
    if pa.types.is_floating(distinct.cells.type):
        distinct.reject(pa.array(np.spacing(np.abs(distinct.cells)) > 1), LOST_DIGITS)
    if distinct.cells.type != pa.string():
        return codes

    # DuckDB sees a quote after one space, but takes it for text after more.
    cause = "{} has several spaces before its quote; remove them"
    distinct.reject(has(distinct.cells, '^  +"'), cause)
    text = _in_one_unicode_form(distinct.text())
    distinct.reject(has(text, ROUNDED_ID), LOST_DIGITS)
    if not distinct.name.isdecimal():
        distinct.reject(pc.equal(text, distinct.name), "{} repeats the header")
    # pandas writes 3 as 3.0 in a column that has gaps.
    text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
    if text.equals(distinct.cells):
        return codes
    return text.dictionary_encode().indices.to_numpy()[codes]


def _in_one_unicode_form(text: Any) -> Any:
    """Spell alike the ids that Unicode counts as equal, such as é and e with an accent after it."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pc.utf8_normalize(pc.utf8_trim(text, INVISIBLE), "NFD")


def labels(column: Column) -> np.ndarray:
    distinct, codes = column.distinct()
    meanings = pa.array(map(_label, distinct.text().to_pylist()), pa.int8())
    cause = "{} is not a label (0, 1, true or false); if it is a rating, turn it into one first"
    distinct.reject(meanings.is_null(), cause)
    return meanings.to_numpy()[codes]


def _label(text: str) -> int | None:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return WORDS.get(text.lower())
    return int(number) if number in (0, 1) else None


def numbers(column: Column) -> np.ndarray:
    with contextlib.suppress(pa.ArrowInvalid):  # Then some cell is not plain.
        plain = column.cells.cast(pa.float64())
        column.reject(plain.is_null(nan_is_null=True), MISSING)
        return plain.to_numpy()
    text = pc.replace_substring(column.text(), "−", "-")
    has_comma = has(text, ",")
    if pc.any(has(text, r"\.")).as_py():
        column.reject(has_comma, "{} has a comma, but this column also has decimal points")
    if pc.all(has(text.filter(has_comma), THOUSANDS)).as_py():
        column.reject(has_comma, "{} could be thousands or a decimal; use a decimal point")
    text = pc.replace_substring(text, ",", ".")
    column.reject(pc.invert(has(text, NUMBER)), "{} is not a number")
    return text.cast(pa.float64()).to_numpy()


def weights(column: Column) -> np.ndarray:
    parsed = numbers(column)
    column.reject(pa.array(np.isinf(parsed) | (parsed < 0)), "{} must be finite and not negative")
    return parsed
