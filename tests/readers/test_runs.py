"""From a log to the arrays that a scenario gets."""

import os

import numpy as np
import pytest

from log_support import CLEAN, saved
from pt2bench.data.logs import read_log
from pt2bench.scenarios import gauc
from pt2bench.scenarios.gauc import groups
from support import run_rows


def test_rows_are_grouped_and_close_scores_stay_apart(tmp_path):
    (tmp_path / "a.csv").write_text("user,label,score\n7,1,0.5000000001\n8,0,0.1\n7,0,0.5\n")
    batch = groups.from_file(gauc.Case(data=str(tmp_path / "a.csv")))
    assert batch.lengths.tolist() == [2, 1]
    assert batch.predictions.tolist() == [[0.5000000001, 0.5, 0.1]]


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ("7,1,0.1,2\n7,0,0.1,1\n7,0,0.3,1", np.float32),
        ("7,1,inf,1\n7,0,-inf,1", np.float32),
        ("7,1,1e300,1\n7,0,1e200,1", np.float64),
        ("7,1,1e-60,1\n7,0,-1e-60,1", np.float64),
        ("7,1,0.5,0.1\n7,0,0.25,1", np.float64),
    ],
)
def test_float32_is_used_only_if_it_keeps_the_answer(tmp_path, rows, dtype):
    file = saved(tmp_path, "user,label,score,weight\n" + rows)
    assert groups.from_file(gauc.Case(data=str(file))).predictions.dtype == dtype


def test_the_public_ratings_have_their_known_counts(public_data):
    log = read_log(public_data / "movietweetings_100k_ratings.dat", {"user": None, "item": None})
    (items,) = log.items
    assert (log.rows, log.columns["user"].max() + 1, items.ids.max() + 1) == (
        100_000,
        16_554,
        10_506,
    )


def test_a_run_reads_a_folder_once_and_its_workers_get_arrays(tmp_path):
    folder = saved(tmp_path, {"a.csv": CLEAN, "b.csv": CLEAN})
    groups.from_file(gauc.Case(data=str(folder)))
    for part in folder.iterdir():  # Whoever parsed it again would fail.
        before = part.stat()
        part.write_text("x" * before.st_size)
        os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
    (row,) = run_rows(tmp_path / "results", "gauc", "--data", folder, "--variant", "jagged")
    assert (row["status"], row["extra"]["gauc"]) == ("ok", 1) and row["params"]["data_sha256"]
