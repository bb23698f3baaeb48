"""A library that is installed but does not load."""

from support import by_variant, run_rows, statuses


def test_a_broken_fbgemm_costs_only_its_own_row(tmp_path):
    (tmp_path / "fbgemm_gpu.py").write_text("raise OSError('undefined symbol')")
    options = ("--step", "forward", "--variant", "fbgemm", "--variant", "torch")
    environment = {"PYTHONPATH": str(tmp_path)}
    rows = by_variant(run_rows(tmp_path / "results", "jagged-layout", *options, env=environment))
    assert statuses(rows) == {"fbgemm": "unsupported", "torch": "ok"}
    assert "fbgemm-gpu" in rows["fbgemm"]["reason"]
