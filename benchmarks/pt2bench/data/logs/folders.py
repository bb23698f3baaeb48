"""Which files of a folder hold a log's rows, and the columns that are stored outside them."""

import itertools
from pathlib import Path
from urllib.parse import unquote

from pt2bench.data.logs import delta
from pt2bench.data.logs.request import Partition
from pt2bench.errors import InputError
from pt2bench.paths import parts_of

DELTA = "Delta Lake"
# Such a table keeps the files of its older versions, and its metadata says which are current.
TABLE_MARKERS = {
    DELTA: "_delta_log",
    "Hudi": ".hoodie",
    "Iceberg": "metadata/*.metadata.json*",
    "Paimon": "snapshot/snapshot-*",
}
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def files_of(path: Path) -> dict[Path, Partition]:
    """Return the files to read, in order and relative to `path`, each with its partition."""
    if not path.is_dir():
        return {Path(): {}}
    path = path.resolve()
    for root in _possible_roots(path):
        kind = _table_format(root)
        if kind == DELTA:
            current = delta.current_files(root)
            inside = sorted(file for file in current if file.is_relative_to(path))
            return {file.relative_to(path): current[file] for file in inside}
        if kind is not None:
            raise InputError(
                f"it belongs to a table in {kind} format, whose files include deleted rows; "
                f"{delta.EXPORT_ADVICE}"
            )

    files = [file.relative_to(path) for file in parts_of(path)]
    for folder in sorted({folder for file in files for folder in file.parents}):
        kind = _table_format(path / folder)
        if kind is not None:
            raise InputError(f"{folder} in it is a table in {kind} format; pass that folder alone")
    return {file: _partition_in_path(file) for file in files}


def _possible_roots(folder: Path) -> list[Path]:
    """Return the folder, and those above it whose partition or data folder it may be."""
    roots = [folder]
    for inner, outer in itertools.pairwise([folder, *folder.parents]):
        if "=" not in inner.name and inner.name != "data":
            break
        roots.append(outer)
    return roots


def _table_format(folder: Path) -> str | None:
    for kind, marker in TABLE_MARKERS.items():
        if any(folder.glob(marker)):
            return kind
    return None


def _partition_in_path(file: Path) -> Partition:
    """Return the columns in folder names such as `label=1`, which Hive and Spark write."""
    partition: dict[str, str | None] = {}
    for folder in file.parent.parts:
        if "=" in folder:
            name, value = folder.split("=", 1)
            partition[unquote(name)] = None if value == HIVE_NULL else unquote(value)
    return partition
