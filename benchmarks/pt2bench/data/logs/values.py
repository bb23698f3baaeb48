"""From cells to arrays. A cell that is invalid or ambiguous stops the read with its place."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pt2bench.data.logs.columns import Column

NO_VALUE = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "\\N"]
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
ROUNDED_ID = r"^-?\d(?:[.,]\d+[eE]\+?|[eE]\+)\d{2}$|^-?\d{16,}\.0$"
WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}


def _reject(column: Column, cells: Any, bad: Any, cause: str) -> None:
    if (row := pc.index(bad, True).as_py()) >= 0:
        raise column.error(row, f"{cells[row].as_py()!r} {cause}")


def _text(column: Column) -> pa.ChunkedArray:
    try:
        cells = pc.utf8_trim_whitespace(column.cells.cast(pa.string())).fill_null("")
    except pa.ArrowException:
        raise column.error(0, f"values of type {column.cells.type} cannot be used") from None
    if (row := pc.index(pc.is_in(cells, pa.array(NO_VALUE)), True).as_py()) >= 0:
        raise column.error(row, "the value is missing")
    return cells


def ids(column: Column) -> np.ndarray:
    cells = column.cells
    if pa.types.is_floating(cells.type):
        exact_below = 2.0**53 if cells.type == pa.float64() else 2.0**24
        rounded = pc.greater_equal(pc.abs(cells), exact_below)
        _reject(column, cells, rounded, "was stored as a float and has lost digits")
        cells = _text(column)
    elif cells.null_count or not (pa.types.is_integer(cells.type) or _is_bytes(cells.type)):
        cells = _text(column)
        _reject(column, cells, pc.equal(cells, column.name), "repeats the header")
        _reject(column, cells, pc.starts_with(cells, "["), "is a list, not one id")
        rounded = pc.match_substring_regex(cells, ROUNDED_ID)
        _reject(
            column, cells, rounded, "has been through a float and lost digits; save ids as text"
        )
    encoded = cells.dictionary_encode()
    return np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind)


def labels(column: Column) -> np.ndarray:
    cells = _text(column)
    spellings = cells.unique()
    meanings = pa.array([_label(text) for text in spellings.to_pylist()], pa.int8())
    parsed = pc.take(meanings, pc.index_in(cells, spellings))
    cause = "is not a label (0, 1, true or false); if it is a rating, turn it into one first"
    _reject(column, cells, parsed.is_null(), cause)
    return parsed.to_numpy()


def _label(text: str) -> int | None:
    try:
        return {0.0: 0, 1.0: 1}.get(float(text.replace(",", ".")))
    except ValueError:
        return WORDS.get(text.lower())


def numbers(column: Column) -> np.ndarray:
    if pa.types.is_floating(column.cells.type):
        parsed = column.cells.cast(pa.float64()).to_numpy()
        if (missing := np.isnan(parsed)).any():
            raise column.error(int(missing.argmax()), "the value is missing")
        return parsed
    cells = plain = pc.replace_substring(_text(column), "−", "-")
    commas = pc.match_substring(cells, ",")
    if pc.any(commas).as_py():
        if pc.any(pc.match_substring(cells, ".")).as_py():
            _reject(column, cells, commas, "has a comma, but this column also has decimal points")
        if pc.all(pc.match_substring_regex(cells.filter(commas), MAYBE_THOUSANDS)).as_py():
            _reject(column, cells, commas, "could be thousands or a decimal; use a decimal point")
        plain = pc.replace_substring(cells, ",", ".")
    _reject(column, cells, pc.invert(pc.match_substring_regex(plain, NUMBER)), "is not a number")
    return plain.cast(pa.float64()).to_numpy()


def weights(column: Column) -> np.ndarray:
    parsed = numbers(column)
    if (bad := ~np.isfinite(parsed) | (parsed < 0)).any():
        row = int(bad.argmax())
        raise column.error(row, f"a weight must be finite and not negative, not {parsed[row]:g}")
    return parsed
