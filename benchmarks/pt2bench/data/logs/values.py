"""From cells to arrays. A cell that is invalid or ambiguous stops the read with its place."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pt2bench.data.logs.delimited import UNCLOSED
from pt2bench.errors import InputError

NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
ROUNDED_ID = r"^-?\d(?:[.,]\d+[eE]\+?|[eE]\+)\d{2}$|^-?\d{16,}\.0$"
WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
MISSING = "the value is missing"
LOST_DIGITS = "{} has been through a float and lost digits; save ids as text"
has = pc.match_substring_regex


class Column(NamedTuple):
    name: str
    cells: Any
    place: Callable[[Any], str]

    def reject(self, bad: Any, cause: str) -> None:
        if len(rows := pc.indices_nonzero(bad)):
            row = rows[0].as_py()
            cause = cause.format(repr(str(self.cells[row].as_py()).replace(UNCLOSED, '"')))
            raise InputError(f"{self.place(row)}, column '{self.name}': {cause}")

    def text(self) -> Any:
        text = pc.utf8_trim_whitespace(self.cells.cast(pa.string())).fill_null("")
        self.reject(pc.equal(text, ""), MISSING)
        return text

    def distinct(self) -> tuple["Column", np.ndarray]:
        """Each value once, in order of first appearance, and each cell's number among them."""
        self.reject(self.cells.is_null(nan_is_null=True), MISSING)
        coded = self.cells.dictionary_encode().combine_chunks()
        codes = coded.indices.to_numpy()
        own = Column(self.name, coded.dictionary, lambda n: self.place((codes == n).argmax()))
        return own, codes


def compact_ids(cells: Any) -> Any:
    """As integers, which are several times as quick to tell apart, if that loses no spelling."""
    with contextlib.suppress(pa.ArrowInvalid):
        if cells.type == pa.string():
            padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
            return cells if pc.any(padded).as_py() else cells.cast(pa.uint64())
    return cells


def ids(column: Column) -> np.ndarray:
    own, codes = column._replace(cells=compact_ids(column.cells)).distinct()
    if pa.types.is_floating(kind := own.cells.type):
        own.reject(np.spacing(np.abs(own.cells)) > 1, LOST_DIGITS)
    if kind != pa.string():
        return codes
    own.reject(has(text := own.text(), ROUNDED_ID), LOST_DIGITS)
    own.reject(has(text, f"^{UNCLOSED}"), "{} has a stray quote")
    if not own.name.isdecimal():
        own.reject(pc.equal(text, own.name), "{} repeats the header")
    whole = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")  # As pandas spells one.
    return codes if whole.equals(own.cells) else whole.dictionary_encode().indices.to_numpy()[codes]


def labels(column: Column) -> np.ndarray:
    own, codes = column.distinct()
    meanings = pa.array(map(_label, own.text().to_pylist()), pa.int8())
    cause = "{} is not a label (0, 1, true or false); if it is a rating, turn it into one first"
    own.reject(meanings.is_null(), cause)
    return meanings.to_numpy()[codes]


def _label(text: str) -> int | None:
    with contextlib.suppress(ValueError):
        return {0.0: 0, 1.0: 1}.get(float(text.replace(",", ".")))
    return WORDS.get(text.lower())


def numbers(column: Column) -> np.ndarray:
    with contextlib.suppress(pa.ArrowInvalid):
        plain = column.cells.cast(pa.float64())
        column.reject(plain.is_null(nan_is_null=True), MISSING)
        return plain.to_numpy()
    commas = has(text := pc.replace_substring(column.text(), "−", "-"), ",")
    if pc.any(has(text, r"\.")).as_py():
        column.reject(commas, "{} has a comma, but this column also has decimal points")
    if pc.all(has(text.filter(commas), r"^[-+]?[1-9]\d{0,2},\d{3}$")).as_py():
        column.reject(commas, "{} could be thousands or a decimal; use a decimal point")
    text = pc.replace_substring(text, ",", ".")
    column.reject(pc.invert(has(text, NUMBER)), "{} is not a number")
    return text.cast(pa.float64()).to_numpy()


def weights(column: Column) -> np.ndarray:
    parsed = numbers(column)
    column.reject(np.isinf(parsed) | (parsed < 0), "{} must be finite and not negative")
    return parsed
