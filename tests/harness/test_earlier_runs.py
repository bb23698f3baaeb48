"""Runs that earlier releases stored, compared with their files as plain JSON."""

import json
from datetime import datetime

import pandas as pd
import pyperf
import pytest

import pt2bench
from pt2bench.results.store import read_run
from support import ROOT, bench_here

FIXTURES = ROOT / "tests" / "fixtures"
# The first was stored by d525abe, whose harness is the same as 31014d7's, file for file.
FOLDERS = {"31014d7": FIXTURES / "schema-1", "c35ac2e": FIXTURES / "schema-1-c35ac2e"}


@pytest.fixture(params=FOLDERS)
def folder(request):
    return FOLDERS[request.param]


def stored_rows(folder):
    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    assert rows
    return rows


def stored_manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def samples_in(file):
    """Return each process's values, by the name of their row."""
    samples = {}
    for benchmark in pyperf.BenchmarkSuite.load(str(file)):
        samples[benchmark.get_name()] = [run.values for run in benchmark.get_runs()]
    return samples


def test_show_gives_every_field_of_every_row(folder):
    shown = json.loads(bench_here("show", folder, "--format", "json").stdout)
    for stored, row in zip(stored_rows(folder), shown, strict=True):
        assert {key: row[key] for key in stored} == stored


def test_the_table_and_the_report_name_every_variant(folder, tmp_path):
    table = bench_here("show", folder).stdout
    bench_here("report", "--results", folder, "--output", tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    for row in stored_rows(folder):
        assert row["variant"] in table
        assert row["variant"] in report


def test_load_results_gives_every_field_of_every_row(folder):
    records = pt2bench.load_results(folder).to_dict("records")
    for stored, record in zip(stored_rows(folder), records, strict=True):
        for key, value in stored.items():
            if value is None:
                assert pd.isna(record[key]), key
            else:
                assert record[key] == value, key


def test_load_results_gives_each_row_the_facts_of_its_run(folder):
    manifest = stored_manifest(folder)
    for record in pt2bench.load_results(folder).to_dict("records"):
        assert record["finished"]
        assert record["created"] == datetime.fromisoformat(manifest["created"])
        for key in ("commit", "hardware_key", "device", "threads", "timer", "preset"):
            assert record[key] == manifest[key], key
        for library in ("torch", "triton", "fbgemm", "torchrec"):
            assert record[library] == manifest["versions"][library], library


def test_the_reader_keeps_every_field_of_the_manifest(folder):
    """No command prints the whole manifest, so this asks the reader that they all use."""
    run = read_run(folder)
    stored = stored_manifest(folder)
    assert {key: getattr(run.manifest, key) for key in stored} == stored
    assert run.wall_s == json.loads((folder / "finished.json").read_text())["wall_s"]


def test_export_gives_every_sample(folder, tmp_path):
    bench_here("export", folder, "--pyperf", tmp_path / "exported.json")
    exported = samples_in(tmp_path / "exported.json")
    assert exported == samples_in(folder / "samples.json")
    timed = [row for row in stored_rows(folder) if row["latency_s"] is not None]
    assert set(exported) == {f"{row['scenario']}/{row['case']}/{row['variant']}" for row in timed}
