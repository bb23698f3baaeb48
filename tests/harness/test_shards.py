"""One run, split with `--shard` and joined with `bench merge`."""

import pt2bench
from support import PLANTED, bench_here, run_rows


def test_each_case_is_in_one_shard_and_the_merged_run_has_them_all(tmp_path):
    options = (PLANTED / "faults.py", "--variant", "fine", "--number", "1,2,3")
    first = run_rows(tmp_path, *options, "--shard", "1/2")
    assert "shards 1 to 2" in bench_here("merge", "--results", tmp_path, status=2).stderr

    second = run_rows(tmp_path, *options, "--shard", "2/2")
    assert sorted([len(first), len(second)]) == [1, 2]
    assert sorted(row["params"]["number"] for row in first + second) == [1, 2, 3]

    bench_here("merge", "--results", tmp_path)
    merged = pt2bench.load_results(tmp_path)
    assert merged["run"].nunique() == 1
    measured = sorted((row["case"], row["latency_s"]) for row in first + second)
    assert sorted(zip(merged["case"], merged["latency_s"], strict=True)) == measured
