"""Reads users' interaction logs, however they were saved. No row is dropped or guessed at."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from pt2bench.data.logs import files, values
from pt2bench.data.logs.columns import Flags, resolve
from pt2bench.data.logs.items import Items, items
from pt2bench.errors import InputError, first_lines
from pt2bench.paths import parts_of

PARSERS = {
    "user": values.ids,
    "label": values.labels,
    "score": values.numbers,
    "weight": values.weights,
}
THREADS = 2
SETTINGS: Any = {"autoinstall_known_extensions": False, "temp_directory": ""}


class Log(NamedTuple):
    columns: dict[str, Any]
    """By role. Ids are renumbered from 0, in order of first appearance."""
    items: list[Items]
    rows: int
    summary: str


def read_log(path: Path, flags: Flags, **hints: bool | None) -> Log:
    """The `hints` are `header`, `multiline` and `bag_in_cell`."""
    with tempfile.TemporaryDirectory() as scratch, duckdb.connect(config=SETTINGS) as db:
        db.execute("SET enable_progress_bar = false")  # It would go to standard output.
        tables, sources = [], []
        for number, file in enumerate(parts_of(path)):
            part, copy = f"{file.relative_to(path)}, " * path.is_dir(), Path(scratch, str(number))
            with _blaming(part):
                names, rows = files.read_part(db, file, copy, flags, **hints)
                if names:
                    tables.append(_chosen(rows, names, flags, file.relative_to(path).parts[:-1]))
                    sources.append((len(tables[-1]), part, copy))

        def place(row: int) -> str:
            for count, part, copy in sources:
                if (row := row - count) < 0:
                    return part + files.place(copy, row + count)
            raise IndexError(row)

        if not (count := sum(map(len, tables))):
            raise InputError("it has no data rows" if tables else "it is empty")
        with _blaming("its parts differ: "):
            whole = pa.concat_tables(tables, promote_options="permissive")
        del tables
        keys = [name.split(" ", 2) for name in whole.column_names]

        def parse(key: list[str], cells: Any) -> Any:
            role, column = key[0], values.Column(key[2], cells, place)
            with _blaming(f"column '{column.name}', of type {cells.type}: ", ours=False):
                is_bag = hints.get("bag_in_cell")
                return items(db, column, is_bag) if role == "item" else PARSERS[role](column)

        with ThreadPoolExecutor(THREADS) as threads:
            parsed = list(zip(keys, threads.map(parse, keys, whole.columns), strict=True))
    said = ", ".join(f"{role} = '{name}'" for role, _, name in keys)
    columns = {key[0]: array for key, array in parsed if key[0] != "item"}
    tables = [own for key, own in parsed if key[0] == "item"]
    return Log(columns, tables, count, f"{path.name}: {count:,} rows; {said}")


def _chosen(rows: Any, names: list[str], flags: Flags, folders: tuple[str, ...]) -> pa.Table:
    """Each column is named for its role, its rank and its own name."""
    # Spark leaves the columns that it partitions by in the folders' names.
    constants = dict(folder.split("=", 1) for folder in folders if "=" in folder)
    sources = [f"#{at + 1}" for at in range(len(names))]
    sources += [str(duckdb.ConstantExpression(value)) for value in constants.values()]
    chosen = resolve(flags, names := [*names, *constants])
    keys = [f"{role} {rank} {names[at].strip()}" for rank, (role, at) in enumerate(chosen)]
    table = rows.select(", ".join(sources[at] for _, at in chosen)).to_arrow_table()
    return table.rename_columns(keys)


@contextlib.contextmanager
def _blaming(where: str, ours: bool = True) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where * ours}{error}") from None
    except (duckdb.Error, pa.ArrowException) as error:
        cause = re.sub(r"""["']/\S+/\d+["']""", "it", first_lines(error, 1))
        if found := re.search(r"(?s)Line: (\d+).*Expected Number of Columns: (\d+)", str(error)):
            cause = f"line {found[1]} has more than {found[2]} fields; a value that holds the "
            cause += "separator, such as a decimal comma, needs quotes"
        raise InputError(where + cause) from None
