"""Formats that name their own fields: Parquet and JSON Lines."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from pt2bench.data.logs import files
from pt2bench.data.logs.columns import Column, RawTable, Wanted

BLOCK_ROWS = 20_000
MEMORY_PER_ROW = 150


def read_parquet(path: str, wanted: Wanted) -> RawTable:
    with files.opened(path) as stream:
        try:
            source = io.BytesIO(stream.read()) if hasattr(stream, "myfileobj") else path
            parquet = pyarrow.parquet.ParquetFile(source)
            files.refuse_if_too_big(path, MEMORY_PER_ROW * parquet.metadata.num_rows)
            header = parquet.schema_arrow.names
            names = {role: header[at] for role, at in wanted.resolve(header).items()}
            table = parquet.read(list(names.values()))
        except pa.ArrowException as error:
            raise wanted.error(f"it is not valid Parquet: {error}") from None

    def place(row: int) -> str:
        return f"{wanted.file}, row {row + 1}"

    return RawTable({role: Column(name, table[name], place) for role, name in names.items()})


def read_json_lines(text: bytes, wanted: Wanted) -> RawTable:
    def numbered() -> Iterator[tuple[int, bytes]]:
        return (pair for pair in enumerate(io.BytesIO(text), 1) if not pair[1].isspace())

    def place(row: int) -> str:
        return f"{wanted.file}, line {next(itertools.islice(numbered(), row, None))[0]}"

    if columns := _read_uniform(text, wanted):
        return RawTable({role: Column(*column, place) for role, column in columns.items()})
    names: dict[str, str] = {}
    blocks: dict[str, list[pa.Array]] = {}
    keys: dict[str, None] = {}
    lines = numbered()
    rows = 0
    while block := list(itertools.islice(lines, BLOCK_ROWS)):
        records = _parse_block(block, wanted)
        if unseen := set().union(*records) - keys.keys():
            keys |= dict.fromkeys([*records[0], *sorted(unseen)])
            names = {role: list(keys)[at] for role, at in wanted.resolve(list(keys)).items()}
        for name in names.values():
            earlier = blocks.setdefault(name, [pa.nulls(rows, pa.string())])
            earlier.append(_as_text([record.get(name) for record in records]))
        rows += len(records)
    return RawTable(
        {role: Column(name, pa.chunked_array(blocks[name]), place) for role, name in names.items()}
    )


def _read_uniform(text: bytes, wanted: Wanted) -> dict[str, tuple[str, pa.ChunkedArray]] | None:
    """With Arrow, when every line has the first one's types; else None."""
    try:
        first = json.loads(io.BytesIO(text).readline())
        names = {role: list(first)[at] for role, at in wanted.resolve(list(first)).items()}
        if "weight" in wanted.flags.keys() - names.keys() and re.search(b"eight|EIGHT", text):
            return None  # A later line may have a weight.
        types = {}
        for role, name in names.items():
            # Stated, because Arrow would infer a float for an id of 2**63 or more.
            number = pa.uint64() if role in ("user", "item") else pa.float64()
            types[name] = {str: pa.string(), bool: pa.bool_()}.get(type(first[name]), number)
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False),
            pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore"),
        )
    except (ValueError, TypeError, pa.ArrowException):
        return None
    return {role: (name, table[name]) for role, name in names.items()}


def _loads(text: bytes) -> Any:
    # Numbers stay text, so that a 64-bit id never passes through a float.
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=str)


def _parse_block(block: list[tuple[int, bytes]], wanted: Wanted) -> list[dict[str, Any]]:
    try:  # One call for the block is several times quicker than one a line.
        records = _loads(b"[" + b",".join([line for _, line in block]) + b"]")
        if len(records) == len(block) and set(map(type, records)) == {dict}:
            return records
    except ValueError:
        pass
    for number, line in block:
        try:
            if not isinstance(_loads(line), dict):
                raise ValueError("not an object")
        except ValueError as error:
            cause = getattr(error, "msg", error)
            raise wanted.error(f"line {number} is not one JSON object: {cause}") from None
    raise AssertionError("every line parses, but the block does not")


def _as_text(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except pa.ArrowException:
        spelled = {True: "true", False: "false"}
        texts = [
            spelled[v] if isinstance(v, bool) else v if v is None or isinstance(v, str) else repr(v)
            for v in values
        ]
        return pa.array(texts, pa.string())
