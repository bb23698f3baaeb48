"""Which stored run each row is held to: an append-only log beside the runs."""

import fnmatch
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pt2bench.errors import InputError, first_lines
from pt2bench.results.store import Run, read_run, write_whole

FOLDER = "baselines"
TRACK = ("device", "threads", "timer", "preset")


def _track(run: Run) -> list[Any]:
    return [getattr(run.manifest, key) for key in TRACK]


def accept(run: Run, reason: str, rows: Sequence[str] | None = None) -> None:
    """Hold `rows`, or everything, to `run` from now on. Each entry is a file, so none can clash."""
    now = datetime.now(UTC)
    entry = {"track": _track(run), "run": run.id, "rows": rows, "reason": reason}
    file = run.folder.parent / FOLDER / f"{now:%Y%m%dT%H%M%S.%fZ}.json"
    file.parent.mkdir(exist_ok=True)
    write_whole(file, json.dumps(entry, indent=1) + "\n")


def accept_known_change(run: Run, reason: str, patterns: Sequence[str]) -> int:
    """The user's `bench accept`. Gives the number of rows accepted."""
    if not reason.strip():
        raise InputError("--reason must say why the change is accepted")
    if run.wall_s is None:
        raise InputError(f"run {run.id} did not finish, so it cannot be a baseline")
    names = [row.name for row in run.rows]
    chosen: set[str] = set()
    for pattern in patterns:
        if not (matched := fnmatch.filter(names, pattern)):
            raise InputError(f"no row of {run.id} matches '{pattern}'; one is '{names[0]}'")
        chosen.update(matched)
    accept(run, reason, sorted(chosen) if patterns else None)
    return len(chosen or names)


def baseline_for(run: Run) -> dict[str, Run]:
    """By row name, the accepted run under the same hardware, device, threads and preset."""
    entries: list[dict[str, Any]] = []
    for file in sorted((run.folder.parent / FOLDER).glob("*.json")):
        try:
            entry = json.loads(file.read_bytes())
            if entry["track"] == _track(run):
                entries = [*entries, entry] if entry["rows"] is not None else [entry]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged ({first_lines(error)}); remove it") from error
    accepted: dict[str, Run] = {}
    for entry in entries:
        held = _read_baseline(run.folder.parent / entry["run"])
        names = [row.name for row in held.rows] if entry["rows"] is None else entry["rows"]
        accepted |= dict.fromkeys(names, held)
    return accepted


def _read_baseline(folder: Path) -> Run:
    try:
        return read_run(folder)
    except InputError as error:  # Starting afresh in silence would hide every drift so far.
        raise InputError(
            f"the baseline cannot be read: {error}. `bench accept` sets another"
        ) from None
