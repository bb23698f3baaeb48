"""Finds the interrupted run that `--resume` means, and makes sure that it can be continued."""

from pathlib import Path

from pt2bench.errors import InputError
from pt2bench.measure.plan import Request
from pt2bench.results.manifest import Manifest
from pt2bench.results.store import Run, read_runs


def interrupted_run(request: Request, results: Path) -> tuple[Run, Request]:
    """The latest unfinished run of this request; with no options given, of any request."""
    bare = request.stored() == Request().stored()
    for run in reversed(read_runs(results)):
        if run.wall_s is None and bare:
            return run, Request(**run.manifest.request)
        if run.wall_s is None and Request().stored() | run.manifest.request == request.stored():
            return run, request
    raise InputError(f"no interrupted run in {results}{'' if bare else ' has these options'}")


def require_unchanged(run: Run, now: Manifest) -> None:
    """One manifest must be true of every row."""
    changes = [*now.changes_since(run.manifest), now.other_conditions(run.manifest)]
    if changed := ", ".join(filter(None, changes)):
        raise InputError(f"run {run.id} cannot be resumed: {changed}")
