"""Explains planted slowdowns, or unchanged code, and counts how often the causes are right.

python tools/causes/score.py planted [CASE ...]
python tools/causes/score.py unchanged
"""

import statistics
import sys
import tempfile
from pathlib import Path

from scenario import CASES, PLANTED

from pt2bench.causes import Cause
from pt2bench.jobs.run import run_session
from pt2bench.measure.request import Request
from pt2bench.report.causes import describe
from pt2bench.results.rows import Row

SCENARIO = str(Path(__file__).with_name("scenario.py"))
TIMING_SECONDS = 25
UNCHANGED_RUNS_BY_CASE = {name: 2 if case.compiles else 4 for name, case in CASES.items()}


def explained_rows(case: str, variants: list[str], **timing: int) -> list[Row]:
    request = Request(
        [SCENARIO], cases=[case], variants=["clean", *variants], explain=True, **timing
    )
    with tempfile.TemporaryDirectory() as results:
        run = run_session(request, Path(results))
    assert run.wall_s is not None
    rows = [row for row in run.rows if row.variant != "clean"]
    print(f"{case}: explaining took {run.wall_s['profiling'] / len(rows):.0f} s for each row")
    return rows


def is_right(cause: Cause, module: str) -> bool:
    """Return whether it names the module that was changed, or a line that was planted."""
    return cause["module"] == module or (cause["line"] or "").startswith("slowdowns.py:")


def score_planted(cases: list[str]) -> None:
    right = 0
    unexplained = []
    for case in cases:
        variants = [name.replace("_", "-") for name in PLANTED[case]]
        for row in explained_rows(case, variants, budget=TIMING_SECONDS):
            module, _ = PLANTED[case][row.variant.replace("-", "_")]
            causes = row.extra.get("causes")
            if not (causes and row.speedup and row.latency_s):
                unexplained.append(1.0)
                why = row.extra.get("explain_error") or row.reason or "nothing stood out"
                print(f"  MISSED {row.variant}, at a speed-up of {row.speedup}: {why}", flush=True)
                continue
            difference = row.latency_s * (1 - row.speedup)
            unexplained.append(abs(row.extra["unexplained"] / difference))
            right += is_right(causes[0], module)
            print(
                f"  {'right' if is_right(causes[0], module) else 'WRONG'} {row.variant}: "
                f"{1 / row.speedup - 1:+.1%} (±{row.speedup_high / row.speedup - 1:.1%}), of which "
                f"{row.extra['unexplained'] / difference:+.0%} is unexplained; "
                f"{describe(causes[0])}",
                flush=True,
            )
    print(f"The first cause was right in {right} of {len(unexplained)}.")
    print(f"The median share that was unexplained is {statistics.median(unexplained):.1%}.")


def score_unchanged() -> None:
    clean = 0
    for case, runs in UNCHANGED_RUNS_BY_CASE.items():
        for _ in range(runs):
            (row,) = explained_rows(case, ["twin"], processes=3)
            clean += row.extra["causes"] == [] and row.extra["explain_error"] is None
            for cause in row.extra["causes"]:
                print(f"  WRONG: {describe(cause)}", flush=True)
    print(f"No cause was named in {clean} of {sum(UNCHANGED_RUNS_BY_CASE.values())} runs.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["planted", *cases]:
            score_planted(cases or list(CASES))
        case ["unchanged"]:
            score_unchanged()
        case _:
            sys.exit(__doc__)
