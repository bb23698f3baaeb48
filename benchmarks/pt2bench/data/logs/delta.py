"""Replays a Delta Lake table's transaction log, to find the files of its newest version."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq

from pt2bench.data.logs.request import Partition
from pt2bench.errors import InputError

Action = dict[str, Any]
EXPORT_ADVICE = "write its current rows as plain Parquet, as with Spark's df.write.parquet(FOLDER)"
COMMIT = re.compile(r"(\d{20})\.json")
CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
# Those that leave the files' meaning as it is, or whose use is refused where it shows.
KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}


def current_files(table: Path) -> dict[Path, Partition]:
    """Return each file of the table's newest version, with its partition."""
    added: dict[str, Action] = {}
    protocol: Action = {}
    metadata: Action = {}
    for actions in _versions(table / "_delta_log"):
        # One commit may remove a file and add it again, in either order.
        for action in actions:
            if action.get("remove"):
                added.pop(unquote(action["remove"]["path"]), None)
        for action in actions:
            if action.get("add"):
                added[unquote(action["add"]["path"])] = action["add"]
            if action.get("sidecar"):
                raise _unreadable("has a checkpoint with sidecar files")
            protocol = action.get("protocol") or protocol
            metadata = action.get("metaData") or metadata

    unknown = set(protocol.get("readerFeatures") or []) - KNOWN_FEATURES
    if unknown:
        raise _unreadable(f"uses {', '.join(sorted(unknown))}")
    settings = dict(metadata.get("configuration") or {})
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise _unreadable("uses column mapping")

    files: dict[Path, Partition] = {}
    for name, add in added.items():
        if add.get("deletionVector"):
            raise _unreadable("marks rows as deleted with deletion vectors")
        file = table / name
        if not file.is_relative_to(table) or not file.is_file():
            raise _unreadable(f"lists {name}, which is not in its folder")
        files[file] = dict(add.get("partitionValues") or {})
    return files


def _versions(log: Path) -> Iterator[list[Action]]:
    """Yield the actions of the newest whole checkpoint, and then those of each later commit."""
    checkpoint_version, pieces = _newest_checkpoint(log)
    yield [action for piece in pieces for action in _checkpoint_actions(piece)]
    versions = [int(file.stem) for file in log.iterdir() if COMMIT.fullmatch(file.name)]
    newest = max([0, checkpoint_version, *versions])
    for version in range(checkpoint_version + 1, newest + 1):
        commit = log / f"{version:020}.json"
        if not commit.is_file():
            raise _unreadable(f"lacks _delta_log/{commit.name}")
        try:
            yield [json.loads(line) for line in commit.read_bytes().splitlines() if line.strip()]
        except ValueError:
            raise _unreadable(f"has a damaged _delta_log/{commit.name}") from None


def _newest_checkpoint(log: Path) -> tuple[int, list[Path]]:
    """Return the version and the files of the newest checkpoint that is whole, or -1 and none."""
    checkpoints = defaultdict(list)
    for file in log.iterdir():
        found = CHECKPOINT.fullmatch(file.name)
        if found:
            checkpoints[int(found[1]), int(found[2] or 1)].append(file)
    for (version, count), pieces in sorted(checkpoints.items(), reverse=True):
        if len(pieces) == count:
            return version, pieces
    return -1, []


def _checkpoint_actions(piece: Path) -> list[Action]:
    # Without the files' statistics, which are most of a checkpoint.
    wanted = ["add.path", "add.partitionValues", "add.deletionVector"]
    wanted += ["protocol", "metaData.configuration", "sidecar"]
    with pq.ParquetFile(piece) as checkpoint:
        return checkpoint.read(wanted).to_pylist()


def _unreadable(cause: str) -> InputError:
    return InputError(f"it is a Delta Lake table that {cause}; {EXPORT_ADVICE}")
