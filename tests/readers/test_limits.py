"""The limits on a line, on columns and on size, and what a killed run leaves behind."""

import gzip
import json
import os
import signal
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet
import pytest

from log_support import (
    CLEAN,
    EXPECTED,
    NOTED,
    ROWS,
    bags_of,
    read,
    saved,
)
from pt2bench import InputError
from pt2bench.data import packed
from pt2bench.data.logs.limits import LONGEST_LINE, MOST_COLUMNS
from pt2bench.scenarios import gauc
from pt2bench.scenarios.gauc import groups


def test_a_line_of_megabytes_is_read(tmp_path):
    note = "x" * (3 << 20)
    assert read(tmp_path, NOTED.format("a", "b", note)) == EXPECTED
    assert read(tmp_path, "\n".join(json.dumps(row | {"note": note}) for row in ROWS)) == EXPECTED


@pytest.mark.parametrize("extra", [10, 1 << 20])
@pytest.mark.parametrize("rows_above", [3, 200_000])
def test_a_line_beyond_the_limit_is_refused(tmp_path, rows_above, extra):
    content = (
        "user,label,score\n" + "7,1,0.5\n" * rows_above + "x" * (LONGEST_LINE + extra) + ",1,1\n"
    )
    with pytest.raises(
        InputError, match=f"line {rows_above + 2} is longer than the limit of 32 MiB"
    ):
        read(tmp_path, content)


def test_the_limit_on_a_line_is_not_one_on_a_json_array(tmp_path, monkeypatch):
    monkeypatch.setattr("pt2bench.data.packed.BLOCK", 17)
    monkeypatch.setattr("pt2bench.data.logs.text.HEAD", 17)
    monkeypatch.setattr("pt2bench.data.logs.text.LONGEST_LINE", 30)
    assert read(tmp_path, json.dumps(ROWS)) == EXPECTED
    with pytest.raises(InputError, match="line 1 is longer than the limit"):
        read(tmp_path, "\n".join(map(json.dumps, ROWS)))


@pytest.mark.parametrize("form", ["header", "numbers", "json"])
def test_too_many_columns_are_refused(tmp_path, form):
    names = ["user", "label", "score", *(f"f{n}" for n in range(MOST_COLUMNS))]
    row = ",".join(["1"] * len(names))
    forms = {
        "header": f"{','.join(names)}\n{row}",
        "numbers": row,
        "json": json.dumps(dict.fromkeys(names, 1)),
    }
    with pytest.raises(InputError, match="20,003 columns, and the limit is 20,000"):
        read(tmp_path, forms[form])


@pytest.mark.parametrize(
    "start", [CLEAN.encode(), b"\n", b'[{"user": 1},', b"PAR1", b"\x80\x02\x8a"]
)
def test_a_huge_gzip_is_refused_from_its_start(tmp_path, monkeypatch, start):
    monkeypatch.setattr(packed, "GZIP_SAMPLE", 4 << 20)
    monkeypatch.setattr(packed, "LARGEST_FILE", 1 << 30)
    file = saved(tmp_path, gzip.compress(start + b"\n" * (16 << 20)) * 20)
    # Only a reader that stops early does not stumble over what follows.
    os.truncate(file, 1 << 30)
    with pytest.raises(InputError, match="GiB unpacked, but the limit for one file is 1 GiB"):
        bags_of(file, 1, item_column="2")


def test_a_file_that_would_outgrow_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "available_memory", lambda: 2000)
    assert read(tmp_path, CLEAN) == EXPECTED
    with pytest.raises(InputError, match="needs twice that in memory"):
        read(tmp_path, CLEAN + "7,1,0.5\n" * 1000)


def test_a_file_that_would_fill_the_temporary_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(InputError, match="TMPDIR"):
        read(tmp_path, CLEAN)


def test_running_out_of_memory_is_reported_as_that(tmp_path, monkeypatch):
    def exhausted(*_, **__):
        raise pa.ArrowMemoryError("malloc failed")

    monkeypatch.setattr("pyarrow.compute.cast", exhausted)
    with pytest.raises(InputError, match="out of memory reading"):
        groups.from_file(gauc.Case(data=str(saved(tmp_path, CLEAN))))


def test_a_killed_run_leaves_no_copy_of_the_log(tmp_path):
    """It dies with the arrays of one read stored, and the text of another copied."""
    program = """
        import os, signal, sys
        from pt2bench.data.logs import columns
        from pt2bench.scenarios.gauc import case, groups

        groups.from_file(case.Case(data=sys.argv[1]))
        columns.fetch = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        groups.from_file(case.Case(data=sys.argv[1], header=True))
    """
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    command = [sys.executable, "-c", textwrap.dedent(program), saved(tmp_path, CLEAN)]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(temporary)})
    assert done.returncode == -signal.SIGKILL
    assert [file for file in temporary.rglob("*") if file.is_file()] == []
