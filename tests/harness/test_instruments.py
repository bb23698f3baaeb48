import subprocess
import sys

import pytest

import pt2bench
from pt2bench.environment.spans import covered
from support import PLANTED, bench, by_variant, run_rows

MIB = 1 << 20
TIMES = ("latency_s", "latency_low_s", "latency_high_s", "speedup", "compile_cold_s", "peak_bytes")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.fixture(scope="module")
def rows(results):
    return by_variant(run_rows(results, PLANTED / "instruments.py", status=1))


def counts(row):
    return row["status"], row["graphs"], row["recompiles"], row["graph_breaks"]


def test_latency_is_for_one_step(rows):
    row = rows["sleeps"]
    # A pass over the stream would be 30 ms.
    assert row["latency_low_s"] <= row["latency_s"] <= row["latency_high_s"]
    assert 0.01 <= row["latency_s"] < 0.029
    assert row["speedup"] == pytest.approx(rows["plain"]["latency_s"] / row["latency_s"])


def test_peak_memory_is_the_most_held_at_once(rows):
    assert rows["holds-memory"]["peak_bytes"] == 6 * MIB


def test_compile_time_covers_the_stream_and_stays_out_of_latency(rows):
    row = rows["compiled-slowly"]
    assert min(row["compile_cold_s"], row["compile_warm_s"]) >= 3 * 0.4 > 10 * row["latency_s"]
    assert rows["plain"]["compile_cold_s"] is None


def test_nested_compile_phases_count_once():
    assert covered([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5


def test_graphs_recompiles_and_their_reasons(rows):
    assert counts(rows["plain"]) == ("ok", 0, 0, 0)
    assert counts(rows["compiled-once"]) == ("ok", 1, 0, 0)
    assert counts(rows["compiled-slowly"]) == ("ok", 3, 2, 0)
    assert counts(rows["compiled-past-64"]) == ("ok", 69, 68, 0)
    reason = rows["compiled-slowly"]["recompile_reasons"][0]
    assert reason.startswith("instruments.py:") and "expected 3, actual 4" in reason


def test_more_recompiles_than_declared_is_an_error(rows):
    assert counts(rows["compiled-too-often"]) == ("error", 3, 2, 0)


def test_a_nested_break_is_one_site_with_its_line(rows):
    lines = (PLANTED / "instruments.py").read_text().splitlines()
    line = lines.index("    torch._dynamo.graph_break()") + 1
    row = rows["compiled-with-nested-break"]
    assert (row["status"], row["graph_breaks"]) == ("ok", 1)
    assert row["break_reasons"][0].startswith(f"instruments.py:{line}: ")


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("compiled-in-name-only", "no graph was compiled"),
        ("compiled-over-the-limit", "(double) hit the recompile limit of 2"),
        ("compiled-around-disabled", "torch.compiler.disable"),
        ("compiled-with-skipped-loop", "not compiled"),
    ],
)
def test_eager_execution_under_a_compiled_label_is_flagged(rows, variant, cause):
    row = rows[variant]
    assert row["status"] == "fallback" and cause in row["reason"] and row["latency_s"] > 0


def test_the_attempt_that_hits_the_limit_is_no_recompile(rows):
    assert counts(rows["compiled-over-the-limit"]) == ("fallback", 2, 1, 0)


def test_a_compile_in_the_timed_region_voids_its_sample(rows):
    assert rows["compiles-while-timed"]["extra"]["voided_samples"] == 2


def test_a_wrong_answer_is_never_timed(rows, results):
    wrong = {name: row for name, row in rows.items() if "wrong" in name}
    assert len(wrong) == 5
    (samples,) = results.glob("*/*/samples.json")
    for name, row in wrong.items():
        assert row["status"] == "wrong" and "off by up to" in row["reason"]
        assert [row[key] for key in TIMES] == [None] * len(TIMES)
        assert name not in samples.read_text()
    assert "batch 3 of 3" in rows["wrong-on-last-batch"]["reason"]


def test_the_table_fits_and_explains(rows, results):
    table = bench("show", "--results", results, "--verbose").stdout
    assert max(map(len, table.splitlines())) <= 100
    assert "instruments: default\n" in table and "mended: declared as wrong, but now ok" in table


def test_pyperf_and_pandas_read_the_run(rows, results):
    (samples,) = results.glob("*/*/samples.json")
    for command in (["stats", samples], ["compare_to", samples, samples, "--verbose"]):
        text = subprocess.check_output([sys.executable, "-m", "pyperf", *command], text=True)
        assert "instruments/default/sleeps" in text
    frame = pt2bench.load_results(results).set_index("variant")
    assert frame.loc["sleeps", "latency_s"] == rows["sleeps"]["latency_s"]
    assert len(frame) == len(rows) and frame["finished"].all()
