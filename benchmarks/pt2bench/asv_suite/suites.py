"""An asv suite for each built-in scenario. `bench run` measures; asv only collects its rows.

PT2BENCH_ASV_OPTIONS holds further options of `bench run`, such as `--preset smoke`.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pt2bench.cli.measuring import parse_run_request
from pt2bench.errors import InputError
from pt2bench.measure.plan import make_plan
from pt2bench.registry import BUILT_IN
from pt2bench.results.asv_export import METRICS, suite_name

OPTIONS = shlex.split(os.environ.get("PT2BENCH_ASV_OPTIONS", ""))
TIMEOUT_SECONDS = 6 * 3600


def setup_cache() -> None:
    """Do nothing. Because it exists, asv gives all benchmarks of a commit one new folder."""


def _rows(scenario: str) -> dict[str, Any]:
    file = Path(f"{scenario}.json")
    if not file.exists():
        command = [sys.executable, "-m", "pt2bench", "run", scenario, *OPTIONS, "--format", "json"]
        file.write_bytes(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    return {f"{row['case']}: {row['variant']}": row for row in json.loads(file.read_bytes())}


def _tracker(scenario: str, key: str, unit: str, version: int) -> Callable[..., float]:
    def track(self: object, label: str) -> float:
        row = _rows(scenario)[label]
        if row["status"] in ("wrong", "error", "timeout") and row["status"] != row["expected"]:
            raise RuntimeError(f"{row['status']}: {row['reason']}")
        return float("nan") if row[key] is None else row[key]  # asv shows NaN as "n/a".

    vars(track).update(unit=unit, version=str(version), timeout=TIMEOUT_SECONDS)
    return track


def _suite(scenario: str) -> type | None:
    try:
        plan = make_plan(parse_run_request([scenario, *OPTIONS]))
    except InputError as error:  # Such as a --variant that only another scenario has.
        print(f"{scenario} is left out: {error}", file=sys.stderr)
        return None
    labels = []
    for case in plan:
        labels += [
            f"{case.named.name}: {variant.name}" for variant in case.variants if variant.timed
        ]
    members: dict[str, Any] = {"params": [labels], "param_names": ["row"], "__module__": __name__}
    for metric, key, unit in METRICS:
        track = _tracker(scenario, key, unit, plan[0].scenario.version)
        track.__name__ = track.__qualname__ = f"track_{metric}"
        members[track.__name__] = track
    return type(suite_name(scenario), (), members) if labels else None


def _publish_suites() -> None:
    """Put each suite among this module's names, which is where asv looks."""
    for scenario in BUILT_IN:
        suite = _suite(scenario)
        if suite is not None:
            globals()[suite.__name__] = suite


_publish_suites()
