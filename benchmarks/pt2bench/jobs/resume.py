"""Finds the interrupted run that `--resume` means, and makes sure that it can be continued."""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from pt2bench.errors import InputError
from pt2bench.measure.plan import PlannedCase, Request
from pt2bench.results.manifest import Manifest
from pt2bench.results.rows import scrubbed
from pt2bench.results.store import Run, read_runs


def _note_of(run: Run) -> Path:
    """A stored run holds no folder names, so the full request waits here until the run ends."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "pt2bench" / "unfinished" / f"{run.id}.json"


def remember(run: Run, request: Request) -> None:
    def findable(text: object) -> object:
        return str(Path(text).absolute()) if isinstance(text, str) and _is_a_file(text) else text

    flags = {name: findable(value) for name, value in request.flags.items()}
    whole = replace(request, scenarios=[str(findable(s)) for s in request.scenarios], flags=flags)
    with contextlib.suppress(OSError):
        if whole != request or scrubbed(asdict(whole)) != asdict(whole):
            _note_of(run).parent.mkdir(parents=True, exist_ok=True)
            _note_of(run).write_text(json.dumps(asdict(whole), default=str))


def _is_a_file(text: str) -> bool:
    """Or a factory in one. A plain word is a value, even if some file has that name."""
    return bool({".", "/"} & set(text)) and any(
        map(os.path.exists, (text, text.rpartition(":")[0]))
    )


def forget(run: Run) -> None:
    with contextlib.suppress(OSError):
        _note_of(run).unlink()


def interrupted_run(request: Request, results: Path) -> tuple[Run, Request]:
    """The latest unfinished run of this request; with no options given, of any request."""
    bare = request.stored() == Request().stored()
    for run in reversed([run for run in read_runs(results) if "tune" not in run.manifest.request]):
        if run.wall_s is None and bare:
            with contextlib.suppress(OSError, ValueError):
                return run, Request(**json.loads(_note_of(run).read_bytes()))
            return run, Request(**run.manifest.request)
        if run.wall_s is None and Request().stored() | run.manifest.request == request.stored():
            return run, request
    raise InputError(f"no interrupted run in {results}{'' if bare else ' has these options'}")


def require_unchanged(run: Run, now: Manifest, plan: Sequence[PlannedCase]) -> None:
    """One manifest must be true of every row."""
    if any("threads" in row.extra for row in run.rows):  # The measured code sets its own.
        now = replace(now, threads=run.manifest.threads)
    changes = [*now.changes_since(run.manifest), now.other_conditions(run.manifest)]
    params = {(case.scenario.name, case.named.name): case.named.params for case in plan}
    for row in run.rows:
        today = params.get((row.scenario, row.case), {})
        digests = [key for key in today if key.endswith("_sha256")]
        changes += [
            f"{key[:-7]} is another file" for key in digests if today[key] != row.params.get(key)
        ]
    if changed := ", ".join(dict.fromkeys(filter(None, changes))):
        raise InputError(f"run {run.id} cannot be resumed: {changed}")
