from support import PLANTED, bench_here, by_variant, run_rows


def test_a_peak_that_misses_the_steps_own_output_is_not_given(tmp_path):
    rows = by_variant(run_rows(tmp_path, PLANTED / "allocators.py"))
    peaks = {name: row["peak_bytes"] for name, row in rows.items()}
    assert peaks == {"in-torch": 4 << 16, "in-numpy": None, "on-a-thread": None}
    assert all(row["status"] == "ok" for row in rows.values())
    bench_here("report", "--results", tmp_path, "--output", tmp_path / "report.html")
    assert "in-numpy" in (tmp_path / "report.html").read_text()
