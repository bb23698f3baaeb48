import csv
import errno
import io
import json
import os

import pytest

import pt2bench
from pt2bench.redaction import scrubbed
from pt2bench.report.formats import format_rows
from pt2bench.report.table import render_rows, render_run
from pt2bench.results import store
from support import ROOT, bench, make_manifest, make_row, store_run


def test_a_full_disk_damages_nothing(tmp_path, monkeypatch):
    earlier = store_run(tmp_path, [make_row()])
    writer = store.RunWriter(tmp_path, render_run)
    writer.begin(make_manifest(day=1))
    writer.append([make_row("first")], {"first": [[1.0]]})
    writer.flush()

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    writer.append([make_row("second")], {"second": [[1.0]]})
    with pytest.raises(pt2bench.InputError, match="No space left"):
        writer.flush()
    assert [row.variant for row in writer.rows] == ["first", "second"]
    assert [run.rows for run in store.read_runs(tmp_path)] == [earlier.rows, [make_row("first")]]


def test_damaged_runs_are_named_and_the_rest_open(tmp_path):
    runs = [store_run(tmp_path, [make_row("a"), make_row("b")], day) for day in range(5)]
    (runs[1].folder / "manifest.json").write_text('{"schema_ver')
    (runs[2].folder / "rows.jsonl").write_text((runs[2].folder / "rows.jsonl").read_text()[:-30])
    (runs[3].folder / "manifest.json").unlink()
    (runs[4].folder / "manifest.json").write_text('{"schema_version": 99}')
    with pytest.warns(store.DamagedRunWarning) as caught:
        frame = pt2bench.load_results(tmp_path)
    assert list(frame["run"]) == [runs[0].id, runs[0].id, runs[2].id]
    assert all(
        run.id in str(warning.message) for run, warning in zip(runs[1:], caught, strict=True)
    )
    assert "upgrade pt2bench" in bench("show", runs[4].id, "--results", tmp_path, status=2).stderr
    assert runs[2].id in bench("show", "--results", tmp_path).stdout


def test_rows_cut_at_the_end_of_a_line_are_not_a_finished_run(tmp_path):
    rows = store_run(tmp_path, [make_row("a"), make_row("b")]).folder / "rows.jsonl"
    rows.write_text(rows.read_text().splitlines(keepends=True)[0])
    with pytest.warns(store.DamagedRunWarning, match="lost its last 1 row"):
        assert list(pt2bench.load_results(tmp_path)["finished"]) == [False]


@pytest.mark.parametrize("version", range(1, store.SCHEMA_VERSION + 1))
def test_a_stored_run_of_each_format_version_opens_whole(version):
    folder = ROOT / "tests" / "fixtures" / f"schema-{version}"
    stored = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    shown = json.loads(bench("show", folder, "--format", "json").stdout)
    assert stored and all(a.items() <= b.items() for a, b in zip(stored, shown, strict=True))
    assert len(pt2bench.load_results(folder)) == len(stored)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("at /home/ann/model.py:12: x", "at model.py:12: x"),
        ('File "/home/Ann Lee/my code/a.py", line 3', 'File "a.py", line 3'),
        ("/opt/env/lib/site-packages/torch/nn/x.py:1", "torch/nn/x.py:1"),
        (
            "0/1: a/b/c and 3 / 4, https://example.org/a/b",
            "0/1: a/b/c and 3 / 4, https://example.org/a/b",
        ),
    ],
)
def test_folders_are_left_out_of_stored_text(text, kept):
    assert scrubbed(text) == kept


def test_users_text_stays_text():
    row = make_row("=cmd|<b>\x1b[31m" + "x" * 120, case="[a](b) @all", reason="a\n# b")
    assert next(csv.DictReader(io.StringIO(format_rows([row], "csv", {}))))["variant"][:2] == "'="
    markdown = format_rows([row], "markdown", {})
    assert not any(live in markdown for live in ("<b>", "[a](b)", "@all", "\n# b", "cmd|"))
    table = render_rows([row], {})
    assert "\x1b" not in table and max(map(len, table.splitlines())) <= 100
