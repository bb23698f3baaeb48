"""Which stored row each row is held to: an append-only log beside the runs.

An entry lies with its run, under that hardware's folder, and counts on all hardware.
"""

import contextlib
import fnmatch
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from pt2bench.errors import InputError, first_lines
from pt2bench.redaction import redacted
from pt2bench.results.rows import Row, different_work
from pt2bench.results.store import NIGHTLY, Run, read_run, write_whole

FOLDER = "baselines"
FIRST_NIGHT, FIRST_SEEN = "the first night", "first seen"


@dataclass(frozen=True)
class Entry:
    track: tuple[str, int, str, str]
    """The device, threads, timer and preset."""
    run: str
    rows: list[str] | None
    """None for the whole run. A name that the run lacks is a row that is no longer expected."""
    reason: str
    automatic: bool | None = None
    """The oldest entries show it only by their reason."""

    @property
    def by_hand(self) -> bool:
        if self.automatic is None:
            return self.reason not in (FIRST_NIGHT, FIRST_SEEN)
        return not self.automatic


@dataclass(frozen=True)
class Held:
    run: Run
    row: Row
    by_hand: bool


@dataclass
class Baseline:
    rows: dict[str, Held] = field(default_factory=dict)
    lost: str | None = None
    """Why some or all of it is missing."""

    @property
    def runs(self) -> list[Run]:
        return list({held.run.id: held.run for held in self.rows.values()}.values())

    def accepts(self, row: Row) -> bool:
        """Whether someone has accepted this very status."""
        held = self.rows.get(row.name)
        return bool(held and held.by_hand and held.row.status == row.status)

    def would_adopt(self, row: Row) -> bool:
        """A new, redefined or mended row would otherwise go unwatched. A failing one never is."""
        held = self.rows.get(row.name)
        if row.is_finding or held is None:
            return not row.is_finding
        return row.ran and bool(not held.row.ran or different_work(held.row, row))


def _track(run: Run) -> tuple[str, int, str, str]:
    return run.manifest.device, run.manifest.threads, run.manifest.timer, run.manifest.preset


def accept(
    run: Run, reason: str, rows: Sequence[str] | None = None, automatic: bool = False
) -> None:
    """Hold `rows`, or everything, to `run` from now on. Each entry is a file, so none can clash."""
    entry = Entry(_track(run), run.id, None if rows is None else list(rows), reason, automatic)
    file = run.folder.parent / FOLDER / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.json"
    file.parent.mkdir(exist_ok=True)
    write_whole(file, json.dumps(vars(entry), indent=1) + "\n")


def accept_known_change(run: Run, reason: str, patterns: Sequence[str]) -> int:
    """The user's `bench accept`. Gives the number of rows accepted."""
    if not reason.strip():
        raise InputError("--reason must say why the change is accepted")
    if run.wall_s is None or not run.rows:
        raise InputError(f"run {run.id} did not finish, so it cannot be a baseline")
    names = [row.name for row in run.rows]
    known = [*names, *(baseline_for(run).rows if patterns else ())]
    chosen: set[str] = set()
    for pattern in patterns:
        if not (matched := fnmatch.filter(known, pattern)):
            raise InputError(f"no row of {run.id} matches '{pattern}'; one is '{names[0]}'")
        chosen.update(matched)
    accept(run, redacted(reason), sorted(chosen) if patterns else None)
    return len(chosen or names)


def baseline_for(run: Run) -> Baseline:
    baseline = Baseline()
    for entry, source in reversed(entries := list(_entries_in_force(run))):
        if source.wall_s is None or not source.rows:
            baseline.lost = f"the baseline, run {source.id}, has lost some or all of its rows"
        rows = {row.name: row for row in source.rows}
        for name in rows if entry.rows is None else entry.rows:
            if name in rows and (entry.by_hand or baseline.would_adopt(rows[name])):
                baseline.rows[name] = Held(source, rows[name], entry.by_hand)
            elif entry.by_hand:
                baseline.rows.pop(name, None)
    if not entries and (earlier := _night_with_a_baseline(run)):
        baseline.lost = f"the night of run {earlier} had a baseline, but {FOLDER}/ no longer has it"
    return baseline


def _entries_in_force(run: Run) -> Iterator[tuple[Entry, Run]]:
    """The newest first, back to the last whole run that someone accepted."""
    files = run.folder.resolve().parents[1].glob(f"*/{FOLDER}/*.json")
    for file in sorted(files, key=lambda file: file.name, reverse=True):
        try:
            entry = msgspec.json.decode(file.read_bytes(), type=Entry)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise InputError(f"{file} is damaged ({first_lines(error)}); remove it") from error
        folder = file.parents[1] / entry.run
        if _may_share(entry.track, folder, run) and _shares(source := _read(folder), run):
            yield entry, source
            if entry.by_hand and entry.rows is None:
                return


def _may_share(track: tuple[str, int, str, str], folder: Path, run: Run) -> bool:
    """By default the threads follow the cores, and so are part of the hardware."""
    own = _track(run)
    elsewhere = folder.parent != run.folder.resolve().parent
    follows_cores = elsewhere and not run.manifest.request.get("threads")
    return track == own or (follows_cores and (track[0], track[3]) == (own[0], own[3]))


def _shares(other: Run, run: Run) -> bool:
    return _track(other) == _track(run) or not other.manifest.request.get("threads")


def _night_with_a_baseline(run: Run) -> str | None:
    for file in sorted(run.folder.resolve().parents[1].glob(f"*/*/{NIGHTLY}"), reverse=True):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            night, other = json.loads(file.read_bytes()), read_run(file.parent)
            had_one = night["baselines"] or night["outcome"] == "baseline-set"
            if had_one and _may_share(_track(other), other.folder, run) and _shares(other, run):
                return other.id
    return None


def _read(folder: Path) -> Run:
    try:
        return read_run(folder)
    except InputError as error:  # Starting afresh in silence would hide every drift so far.
        raise InputError(
            f"the baseline cannot be read: {error}. `bench accept` sets another"
        ) from None
