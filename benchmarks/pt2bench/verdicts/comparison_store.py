"""Live comparisons on disk: `RESULTS/comparisons/ID.ab.json`. The format is in docs/results.md.

A comparison has none of a run's files, so nothing that reads runs can take its times for a run's.
"""

import enum
import json
import math
import os
import secrets
import tempfile
import warnings
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from pt2bench.errors import InputError, first_lines
from pt2bench.results.store import DamagedRunWarning, write_whole
from pt2bench.verdicts import outcomes
from pt2bench.verdicts.compare import Verdict

SCHEMA_VERSION = 1
FOLDER = "comparisons"
SUFFIX = ".ab.json"
GITIGNORE = f"""\
# Written by `bench ab`, so that a comparison is no change to the working tree that it compares.
# Empty this file to commit comparisons.
/.gitignore
/*{SUFFIX}
/.*.partial
"""


class Code(enum.StrEnum):
    """Where a side's code came from."""

    COMMIT = "commit"
    FOLDER = "folder"
    WORKING_TREE = "working tree"


@dataclass(frozen=True, kw_only=True)
class StoredSide:
    name: str | None
    """What `--base` or `--head` said."""
    code: Code
    commit: str | None
    dirty: bool
    python: str
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class StoredSettings:
    threshold: float
    """As a share: 0.05 is 5%."""
    budget: float | None
    """None for no limit."""
    compile_time: bool
    build: str | None
    strict: bool

    def __post_init__(self) -> None:
        if not 0 < self.threshold < math.inf:
            raise ValueError(f"the threshold is {self.threshold}")


@dataclass(frozen=True, kw_only=True)
class StoredComparison:
    """What `bench ab` found. It holds no secret, host name, user name or absolute path."""

    schema_version: int = SCHEMA_VERSION
    id: str
    created: str
    finished: bool
    base: StoredSide
    head: StoredSide
    hardware: dict[str, Any]
    hardware_key: str
    device: str
    threads: int
    timer: str
    settings: StoredSettings
    request: dict[str, Any]
    verdicts: list[Verdict]
    """A row that was not reached has one too, which says so."""

    def __post_init__(self) -> None:
        datetime.fromisoformat(self.created)  # Raises if the stored date is damaged.

    @property
    def exit_status(self) -> int:
        return int(outcomes.exit_status(self.verdicts, self.settings.strict))


def new_id(created: datetime) -> str:
    return f"{created:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"


def require_writable(results: Path) -> None:
    """Refuse a results folder in which nothing could be stored. It makes no folder."""
    folder = results.absolute() / FOLDER
    nearest = next(one for one in (folder, *folder.parents) if os.path.lexists(one))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"cannot store results in {results}: {error.strerror}. "
            "Fix: choose another folder with --results, or pass --no-store"
        ) from error


def write_comparison(comparison: StoredComparison, results: Path) -> Path:
    """Store the comparison in place of any earlier state of it, and return its file."""
    folder = results / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".gitignore").exists():
        write_whole(folder / ".gitignore", GITIGNORE)
    file = folder / f"{comparison.id}{SUFFIX}"
    text = json.dumps(msgspec.to_builtins(comparison), indent=1, allow_nan=False)
    write_whole(file, text + "\n")
    return file


def read_comparison(file: Path) -> StoredComparison:
    try:
        stored = json.loads(file.read_bytes(), parse_float=_finite, parse_constant=_finite)
        version = stored["schema_version"]
        if version <= SCHEMA_VERSION:
            return msgspec.convert(stored, StoredComparison)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"comparison {file} is damaged: {first_lines(error)}") from error
    raise InputError(
        f"comparison {file} has schema version {version}, and this pt2bench reads up to "
        f"{SCHEMA_VERSION}; upgrade pt2bench"
    )


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a finite number")
    return number


def comparison_files(results: Path) -> list[Path]:
    """List every comparison at or under `results`, by the second in which it began."""
    return sorted(results.rglob(f"*{SUFFIX}"), key=lambda file: file.name)


def read_comparisons(results: Path) -> list[StoredComparison]:
    """Read the comparisons, oldest first. Each that cannot be read is named in a warning."""
    comparisons = []
    for file in comparison_files(results):
        try:
            comparisons.append(read_comparison(file))
        except InputError as error:
            warnings.warn(f"{error}; skipped", DamagedRunWarning, stacklevel=1)
    return sorted(comparisons, key=lambda comparison: comparison.created)
