"""Finds the interrupted run that `--resume` means, and makes sure that it can be continued."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pt2bench.errors import InputError
from pt2bench.measure.plan import Request
from pt2bench.results.manifest import stored_request
from pt2bench.results.store import Run, read_runs
from pt2bench.verdicts.compare import different_conditions, what_changed


def interrupted_run(request: Request, results: Path) -> tuple[Run, Request]:
    """The latest unfinished run of this request; with no options given, of any request."""
    bare = stored_request(request) == stored_request(Request())
    for run in reversed(read_runs(results)):
        if run.wall_s is None and bare:
            return run, Request(**run.manifest["request"])
        if run.wall_s is None and run.manifest["request"] == stored_request(request):
            return run, request
    raise InputError(f"no interrupted run in {results}{'' if bare else ' has these options'}")


def require_unchanged(run: Run, now: Mapping[str, Any]) -> None:
    """One manifest must be true of every row."""
    changes = [*what_changed(run.manifest, now), different_conditions(run.manifest, now)]
    if changed := ", ".join(filter(None, changes)):
        raise InputError(f"run {run.id} cannot be resumed: {changed}")
