"""Runs on disk: `RESULTS/HARDWARE_KEY/RUN_ID/`. The format is in docs/results.md."""

import contextlib
import fcntl
import json
import os
import secrets
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import msgspec

from pt2bench.errors import InputError, first_lines
from pt2bench.redaction import scrubbed
from pt2bench.results.manifest import SCHEMA_VERSION, Manifest
from pt2bench.results.old_runs import redacted_rows
from pt2bench.results.rows import Row
from pt2bench.results.samples import pyperf_json, read_samples

MANIFEST = "manifest.json"
ROWS = "rows.jsonl"
SAMPLES = "samples.json"
TABLE = "table.txt"
FINISHED = "finished.json"
PROFILES = "profiles"
NIGHTLY = "nightly.json"
NIGHTLY_SUMMARY = "nightly.md"


class DamagedRunWarning(UserWarning):
    """A stored run, or a line of one, could not be read and was left out."""


@dataclass
class Run:
    folder: Path
    manifest: Manifest
    rows: list[Row] = field(default_factory=list)
    wall_s: dict[str, float] | None = None
    """Where the time went; None for a run that was cut short."""

    @property
    def id(self) -> str:
        return self.folder.name


class RunWriter:
    """Writes one run. Each has a folder of its own, so runs can share a results folder."""

    run: Run

    def __init__(self, results: Path, render: Callable[[Run], str]) -> None:
        self.results = results
        self.render = render
        self.samples: dict[str, Sequence[Sequence[float]]] = {}
        self._unwritten: list[Row] = []
        self._samples_unwritten = False
        self._stored_manifest: Manifest | None = None
        self._lock: int | None = None
        with self._storing():
            results.mkdir(parents=True, exist_ok=True)
        if not os.access(results, os.W_OK):
            raise InputError(f"cannot store results in {results}: permission denied")

    def begin(self, manifest: Manifest) -> None:
        stamp = datetime.fromisoformat(manifest.created).strftime("%Y%m%dT%H%M%SZ")
        folder = self.results / manifest.hardware_key / f"{stamp}-{secrets.token_hex(3)}"
        self.run = Run(folder, manifest)

    def reopen(self, run: Run) -> None:
        """Continue an interrupted run."""
        self.run = run
        self._claim()
        with self._storing():
            (run.folder / FINISHED).unlink(missing_ok=True)
            try:
                self.samples |= read_samples(run.folder / SAMPLES)
            except InputError as error:
                (run.folder / SAMPLES).replace(run.folder / f"{SAMPLES}.damaged")
                kept = f"it is kept as {SAMPLES}.damaged, and the rows are intact"
                warnings.warn(f"{error}; {kept}", DamagedRunWarning, stacklevel=1)
            # A kill in mid-write can leave part of a line, which the next row must not join.
            last_newline = (run.folder / ROWS).read_bytes().rfind(b"\n")
            os.truncate(run.folder / ROWS, last_newline + 1)
        self.run = read_run(run.folder)

    def _claim(self) -> None:
        """Mark the run as being written, for as long as this process lives."""
        self._lock = os.open(self.run.folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"run {self.run.id} is still running") from None
        except OSError:
            pass  # Some network file systems have no locks.

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    @property
    def rows(self) -> list[Row]:
        return self.run.rows + self._unwritten

    def amend(self, manifest: Manifest) -> None:
        """Replace the manifest. The new one is stored with the next rows."""
        self.run.manifest = manifest

    def append(self, rows: Sequence[Row], samples: Mapping[str, Sequence[Sequence[float]]]) -> None:
        """Store rows now. If that fails, `flush` tries again and raises."""
        self._unwritten += rows
        self.samples |= samples
        if samples:
            self._samples_unwritten = True
        with contextlib.suppress(OSError):
            self._write_rows()

    def rewrite(
        self, rows: Sequence[Row], samples: Mapping[str, Sequence[Sequence[float]]]
    ) -> None:
        """Store these in place of all rows so far. A kill leaves the old ones or the new."""
        self.samples = dict(samples)
        self._samples_unwritten = bool(samples)
        with self._storing():
            self._write_rows()
            write_whole(self.run.folder / ROWS, _lines(rows))
        self.run.rows = list(rows)

    def _write_rows(self) -> None:
        """Write the manifest, the samples and then the rows, so that a kill leaves no row alone."""
        if self._stored_manifest != self.run.manifest:
            # The folder is made this late so that a run that never began leaves nothing.
            self.run.folder.mkdir(parents=True, exist_ok=True)
            manifest_json = json.dumps(vars(self.run.manifest), indent=1)
            write_whole(self.run.folder / MANIFEST, manifest_json + "\n")
            (self.run.folder / ROWS).touch()
            self._stored_manifest = self.run.manifest
        if self._lock is None:
            self._claim()
        if self._samples_unwritten:
            write_whole(self.run.folder / SAMPLES, pyperf_json(self.samples, self.run.manifest))
            self._samples_unwritten = False
        _append_whole(self.run.folder / ROWS, _lines(self._unwritten).encode())
        self.run.rows += self._unwritten
        self._unwritten = []

    def flush(self) -> None:
        """Bring the table up to date with the rows."""
        with self._storing():
            self._write_rows()
            write_whole(self.run.folder / TABLE, self.render(self.run) + "\n")

    def finish(self, wall_s: dict[str, float]) -> Run:
        self.run.wall_s = wall_s
        finished = {"wall_s": wall_s, "rows": len(self.rows)}
        self.flush()
        with self._storing():
            write_whole(self.run.folder / FINISHED, json.dumps(finished) + "\n")
        return self.run

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"cannot store results in {self.results}: {error.strerror}. "
                "Rows stored so far are intact."
            ) from error


def _lines(rows: Sequence[Row]) -> str:
    return "".join(json.dumps(row.to_dict(), allow_nan=False) + "\n" for row in rows)


def write_whole(file: Path, text: str) -> None:
    """Replace `file` in one step: a reader sees the old text or the new, never a part."""
    partial = file.with_name(f".{file.name}.{secrets.token_hex(4)}.partial")
    try:
        _append_whole(partial, text.encode(errors="backslashreplace"))
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _append_whole(file: Path, data: bytes) -> None:
    """Append all of `data`, or none of it."""
    with file.open("ab", buffering=0) as stream:
        start = stream.tell()
        try:
            while data:
                written = stream.write(data)
                data = data[written:]
            os.fsync(stream.fileno())
        except OSError:
            stream.truncate(start)
            raise


def read_run(folder: Path) -> Run:
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        if stored["schema_version"] > SCHEMA_VERSION:
            raise InputError(
                f"run {folder} has schema version {stored['schema_version']}, and this pt2bench "
                f"reads up to {SCHEMA_VERSION}; upgrade pt2bench"
            )
        manifest = msgspec.convert(stored, Manifest)
        lines = (folder / ROWS).read_bytes().splitlines()
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"run {folder} is damaged: {first_lines(error)}") from error
    run = Run(folder, manifest)
    intact = True
    for number, line in enumerate(lines, 1):
        try:
            run.rows.append(msgspec.convert(json.loads(line), Row))
        except ValueError as error:
            intact = False
            _warn(f"{folder / ROWS}, line {number}, is damaged: {first_lines(error)}")
    if manifest.sources is None:  # Releases that recorded no sources redacted no secrets either.
        run.manifest = replace(manifest, request=scrubbed(manifest.request))
        run.rows = redacted_rows(run.rows)
    if intact:
        run.wall_s = _wall_s_if_finished(folder, rows_found=len(lines))
    return run


def _wall_s_if_finished(folder: Path, rows_found: int) -> dict[str, float] | None:
    """Return where a run's time went, or None unless it finished and still has all its rows."""
    try:
        finished = json.loads((folder / FINISHED).read_bytes())
        wall_s = finished["wall_s"]
        rows_lost = finished.get("rows", 0) - rows_found  # The oldest runs stored no count.
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if rows_lost > 0:
        message = f"{folder / ROWS} has lost its last {rows_lost} row(s)"
        warnings.warn(message, DamagedRunWarning, stacklevel=3)
        return None
    return wall_s


def run_folders(results: Path) -> list[Path]:
    """List every run at or under `results`, by the second in which it began."""
    if not results.is_dir():
        raise InputError(f"no results folder at {results}")
    folders = []
    for folder, _, files in os.walk(results):
        if MANIFEST in files or ROWS in files:
            folders.append(Path(folder))
    return sorted(folders, key=lambda folder: folder.name)


def read_runs(results: Path) -> list[Run]:
    """Read the runs, oldest first. Each that cannot be read is named in a warning."""
    runs = []
    for folder in run_folders(results):
        try:
            runs.append(read_run(folder))
        except InputError as error:
            _warn(str(error))
    # Shards that were merged are left out, or their rows would count twice.
    merged_shards = {shard for run in runs for shard in run.manifest.merged_from}
    runs = [run for run in runs if run.id not in merged_shards]
    return sorted(runs, key=lambda run: run.manifest.created)


def find_run(results: Path, name: str | None) -> Run:
    """Find a run by its folder, its id or a unique part of its id. No name means the latest."""
    if name and Path(name).is_dir():
        return find_run(Path(name), None)
    folders = run_folders(results)
    if name and name != "latest":
        folders = [folder for folder in folders if name in folder.name]
        if len(folders) != 1:
            raise InputError(f"{len(folders) or 'no'} runs in {results} match '{name}'")
    if len(folders) == 1:
        return read_run(folders[0])

    # An id gives the time only to the second, so the manifests decide between runs of one second.
    by_second: dict[str, list[Path]] = {}
    for folder in folders:
        second, _, _ = folder.name.partition("-")
        by_second.setdefault(second, []).append(folder)
    for second in sorted(by_second, reverse=True):
        runs = []
        for folder in by_second[second]:
            runs += read_runs(folder)
        if runs:
            # A merged run has the time of its last shard, and comes after it.
            return max(runs, key=lambda run: (run.manifest.created, run.manifest.merged_from))
    raise InputError(f"no readable run in {results}; make one with `bench run`")


def _warn(problem: str) -> None:
    warnings.warn(f"{problem}; skipped", DamagedRunWarning, stacklevel=3)
