from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.options import Parser
from pt2bench.report.table import render_run
from pt2bench.results.merge import merge_shards
from pt2bench.results.store import find_run, read_runs


def main(argv: Sequence[str]) -> int:
    parser = Parser("merge")
    parser.add_argument("shards", nargs="*", metavar="RUN|DIR", help="default: those in --results")
    parser.add_results()
    options = parser.parse(argv)
    runs = [
        run
        for name in options.shards or [str(options.results)]
        for run in (
            read_runs(Path(name)) if Path(name).is_dir() else [find_run(options.results, name)]
        )
    ]
    shards = [run for run in runs if run.manifest.get("request", {}).get("shard")]
    print(merge_shards(shards, options.results, render_run).folder)
    return 0
