"""The stored row that each new row is compared with: an append-only log beside the runs.

An entry lies with its run, under that hardware's folder, and counts on all hardware.
"""

import fnmatch
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from pt2bench.errors import InputError, first_lines
from pt2bench.redaction import redacted
from pt2bench.results.rows import Row, different_work
from pt2bench.results.store import NIGHTLY, Run, read_run, write_whole

FOLDER = "baselines"
FIRST_NIGHT = "the first night"
FIRST_SEEN = "first seen"


class Settings(NamedTuple):
    """What two runs must share for one to be the other's baseline."""

    device: str
    threads: int
    timer: str
    preset: str


@dataclass(frozen=True)
class Entry:
    track: Settings
    run: str
    rows: list[str] | None
    """None for the whole run. A name that the run lacks is a row that is no longer expected."""
    reason: str
    automatic: bool | None = None
    """Whether a night made the entry. The oldest entries show that only by their reason."""

    @property
    def by_hand(self) -> bool:
        if self.automatic is None:
            return self.reason not in (FIRST_NIGHT, FIRST_SEEN)
        return not self.automatic


@dataclass(frozen=True)
class AcceptedRow:
    run: Run
    row: Row
    by_hand: bool


@dataclass
class Baseline:
    rows: dict[str, AcceptedRow] = field(default_factory=dict)
    lost: str | None = None
    """Why some or all of the baseline is missing."""

    @property
    def runs(self) -> list[Run]:
        by_id = {accepted.run.id: accepted.run for accepted in self.rows.values()}
        return list(by_id.values())

    def accepts(self, row: Row) -> bool:
        """Return whether a person has accepted the row with this very status."""
        accepted = self.rows.get(row.name)
        if accepted is None:
            return False
        return accepted.by_hand and accepted.row.status == row.status

    def would_adopt(self, row: Row) -> bool:
        """Return whether a row is new, redefined or fixed, and so needs a baseline of its own."""
        if row.is_finding:
            return False
        accepted = self.rows.get(row.name)
        if accepted is None:
            return True
        if not row.ran:
            return False
        was_fixed = not accepted.row.ran
        was_redefined = different_work(accepted.row, row) is not None
        return was_fixed or was_redefined


def _settings_of(run: Run) -> Settings:
    manifest = run.manifest
    return Settings(manifest.device, manifest.threads, manifest.timer, manifest.preset)


def accept(
    run: Run, reason: str, rows: Sequence[str] | None = None, automatic: bool = False
) -> None:
    """Make `run` the baseline of `rows`, or of all rows. Each entry is a file, so none clash."""
    entry = Entry(
        track=_settings_of(run),
        run=run.id,
        rows=None if rows is None else list(rows),
        reason=reason,
        automatic=automatic,
    )
    file = run.folder.parent / FOLDER / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.json"
    file.parent.mkdir(exist_ok=True)
    write_whole(file, json.dumps(vars(entry), indent=1) + "\n")


def accept_known_change(run: Run, reason: str, patterns: Sequence[str]) -> int:
    """Carry out `bench accept`, and return the number of rows accepted."""
    if not reason.strip():
        raise InputError("--reason must say why the change is accepted")
    if run.wall_s is None or not run.rows:
        raise InputError(f"run {run.id} did not finish, so it cannot be a baseline")
    if not patterns:
        accept(run, redacted(reason))
        return len(run.rows)

    # A pattern may name a row that only the baseline has, to accept that it is gone.
    names = [row.name for row in run.rows] + list(baseline_for(run).rows)
    chosen: set[str] = set()
    for pattern in patterns:
        matched = fnmatch.filter(names, pattern)
        if not matched:
            raise InputError(f"no row of {run.id} matches '{pattern}'; one is '{names[0]}'")
        chosen.update(matched)
    accept(run, redacted(reason), sorted(chosen))
    return len(chosen)


def baseline_for(run: Run) -> Baseline:
    """Replay the entries that apply to `run`, oldest first."""
    baseline = Baseline()
    entries = list(_entries_in_force(run))
    for entry, source in reversed(entries):
        if source.wall_s is None or not source.rows:
            baseline.lost = f"the baseline, run {source.id}, has lost some or all of its rows"
        rows = {row.name: row for row in source.rows}
        names = list(rows) if entry.rows is None else entry.rows
        for name in names:
            if name in rows and (entry.by_hand or baseline.would_adopt(rows[name])):
                baseline.rows[name] = AcceptedRow(source, rows[name], entry.by_hand)
            elif entry.by_hand:
                baseline.rows.pop(name, None)
    if not entries:
        night = _night_with_a_baseline(run)
        if night:
            baseline.lost = (
                f"the night of run {night} had a baseline, but {FOLDER}/ no longer has it"
            )
    return baseline


def _results_folder(run: Run) -> Path:
    return run.folder.resolve().parents[1]


def _entries_in_force(run: Run) -> Iterator[tuple[Entry, Run]]:
    """Yield each entry and its run, newest first, back to the last whole run accepted by hand."""
    files = _results_folder(run).glob(f"*/{FOLDER}/*.json")
    for file in sorted(files, key=lambda file: file.name, reverse=True):
        try:
            entry = msgspec.json.decode(file.read_bytes(), type=Entry)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise InputError(f"{file} is damaged ({first_lines(error)}); remove it") from error
        folder = file.parents[1] / entry.run
        if not _settings_fit(entry.track, folder, run):
            continue
        source = _read(folder)
        if _asked_for_other_threads(source, run):
            continue
        yield entry, source
        if entry.by_hand and entry.rows is None:
            return


def _settings_fit(settings: Settings, folder: Path, run: Run) -> bool:
    """Return whether the run in `folder`, which had these settings, could be `run`'s baseline."""
    own = _settings_of(run)
    if settings == own:
        return True
    # By default the threads follow the cores, so they may differ on other hardware.
    on_same_hardware = folder.parent == run.folder.resolve().parent
    if on_same_hardware or run.manifest.request.get("threads"):
        return False
    return settings.device == own.device and settings.preset == own.preset


def _asked_for_other_threads(other: Run, run: Run) -> bool:
    """Return whether `other` has other settings than `run`, and chose its threads itself."""
    return _settings_of(other) != _settings_of(run) and bool(other.manifest.request.get("threads"))


def _night_with_a_baseline(run: Run) -> str | None:
    """Return the id of a night that had a baseline which would apply to `run`."""
    for file in sorted(_results_folder(run).glob(f"*/*/{NIGHTLY}"), reverse=True):
        try:
            night = json.loads(file.read_bytes())
            other = read_run(file.parent)
            had_one = night["baselines"] or night["outcome"] == "baseline-set"
        except (OSError, ValueError, KeyError, TypeError):
            continue
        fits = _settings_fit(_settings_of(other), other.folder, run)
        if had_one and fits and not _asked_for_other_threads(other, run):
            return other.id
    return None


def _read(folder: Path) -> Run:
    try:
        return read_run(folder)
    except InputError as error:  # Starting afresh in silence would hide every drift so far.
        raise InputError(
            f"the baseline cannot be read: {error}. `bench accept` sets another"
        ) from None
