import shutil
from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.options import Parser
from pt2bench.errors import InputError
from pt2bench.results.asv_export import export_asv
from pt2bench.results.store import SAMPLES, find_run, read_runs


def main(argv: Sequence[str]) -> int:
    parser = Parser("export")
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="for --pyperf; default: the latest")
    add("--asv", type=Path, metavar="DIR", help="every run; the default, into .asv/history")
    add("--pyperf", type=Path, metavar="FILE", help="one run's raw samples")
    parser.add_results()
    options = parser.parse(argv)
    run = find_run(options.results, options.run)
    if options.pyperf:
        if not (run.folder / SAMPLES).exists():
            raise InputError(f"run {run.id} has no timed rows")
        print(shutil.copy(run.folder / SAMPLES, options.pyperf))
    if options.asv or not options.pyperf:
        folder = options.asv or Path(".asv/history")
        export_asv(read_runs(options.results), folder)
        print(f"asv publish --config {folder / 'asv.conf.json'}")
    return 0
