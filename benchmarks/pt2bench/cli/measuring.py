"""`bench run`."""

import argparse
import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from pt2bench.cli.options import Parser
from pt2bench.jobs.run import follow_session, run_session
from pt2bench.measure.plan import Request
from pt2bench.report.formats import format_rows
from pt2bench.report.table import render_footer, render_rows
from pt2bench.results.rows import Row
from pt2bench.scenario import torchrun_world_size


def run_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--profile", action="store_true", help="also save a Chrome trace and a TORCH_TRACE log")
    add("--resume", action="store_true", help="finish the latest interrupted run")
    add("--shard", type=_shard, metavar="I/N", help="measure the Ith of N shares of the cases")
    parser.add_results()
    parser.add_format()
    request, options = parser.parse_request(argv)
    request = dataclasses.replace(request, profile=options.profile, shard=options.shard)
    if torchrun_world_size() and os.environ["RANK"] != "0":
        follow_session(request)
        return 0
    as_table = options.format == "table"
    finished: list[Row] = []

    asked: dict[str, Any] = {}

    def show(rows: Sequence[Row], measured: Request) -> None:
        asked.update(measured.shown())  # After --resume, the earlier run's.
        finished.extend(rows)
        if as_table:
            print(render_rows(rows, asked), end="\n\n", flush=True)

    # Naming a default, as in `--preset quick`, also says which run is meant.
    names_a_default = any(word.partition("=")[0] in ("--preset", "--device") for word in argv)
    any_run = options.resume and request.stored() == Request().stored() and not names_a_default
    try:
        run = run_session(
            None if any_run else request, options.results, show, resuming=options.resume
        )
    finally:
        if finished and not as_table:
            print(format_rows(finished, options.format, asked))
    if as_table:
        print(render_footer(run))
    print(f"stored in {run.folder}", file=sys.stderr)
    return int(any(row.is_finding for row in run.rows))


def _shard(text: str) -> tuple[int, int]:
    if (found := re.fullmatch(r"(\d+)/(\d+)", text)) and 1 <= int(found[1]) <= int(found[2]):
        return int(found[1]), int(found[2])
    raise argparse.ArgumentTypeError(f"takes I/N with I from 1 to N, not '{text}'")
