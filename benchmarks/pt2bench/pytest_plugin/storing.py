"""Stores a session's comparisons together, as one run where one manifest is true of them all."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pt2bench.pytest_plugin.records import Record
from pt2bench.redaction import told_apart
from pt2bench.report.table import render_run
from pt2bench.results.manifest import Manifest
from pt2bench.results.store import Run, RunWriter


def require_writable(results: Path) -> None:
    """Raise `InputError` now, and not after the last test, if `results` cannot take a run."""
    RunWriter(results, render_run)


def store(records: Sequence[Record], results: Path) -> list[Run]:
    records = [record for record in records if not record.is_stored]
    # Two tests' names can be equal once folders and secrets are taken out of them.
    cases = told_apart(record.rows[0].case for record in records)
    groups: dict[str, list[Record]] = {}
    for record, case in zip(records, cases, strict=True):
        groups.setdefault(_shared_facts(record.manifest), []).append(_renamed(record, case))
    return [_store_as_one_run(group, results) for group in groups.values()]


def _shared_facts(manifest: Manifest) -> str:
    """Return what must be equal for two comparisons to share a run."""
    return json.dumps([manifest.conditions, manifest.commit, manifest.versions, manifest.preset])


def _renamed(record: Record, case: str) -> Record:
    rows = []
    samples = {}
    for row in record.rows:
        renamed = replace(row, case=case)
        rows.append(renamed)
        if row.name in record.samples:
            samples[renamed.name] = record.samples[row.name]
    return replace(record, rows=rows, samples=samples)


def _store_as_one_run(records: Sequence[Record], results: Path) -> Run:
    writer = RunWriter(results, render_run)
    writer.begin(_joined_manifest([record.manifest for record in records]))
    rows = []
    samples: dict[str, list[list[float]]] = {}
    wall_s: dict[str, float] = {}
    for record in records:
        rows += record.rows
        samples |= record.samples
        for activity, seconds in record.wall_s.items():
            wall_s[activity] = wall_s.get(activity, 0) + seconds
    try:
        writer.append(rows, samples)
        return writer.finish(wall_s)
    finally:
        writer.release()


def _joined_manifest(manifests: Sequence[Manifest]) -> Manifest:
    first = min(manifests, key=lambda manifest: manifest.created)
    # An option that the calls gave differently, such as a precision, is true of no whole run.
    request = {}
    for option, value in first.request.items():
        if all(manifest.request.get(option) == value for manifest in manifests):
            request[option] = value
    sources: dict[str, str] = {}
    for manifest in manifests:
        sources |= manifest.sources or {}
    dirty = any(manifest.dirty for manifest in manifests)
    return replace(first, dirty=dirty, request=request, sources=dict(sorted(sources.items())))
