"""Finds the interrupted run that `--resume` means, and makes sure that it can be continued."""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pt2bench.credentials import MASK
from pt2bench.errors import InputError
from pt2bench.jobs.sources import Sources
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.request import Request
from pt2bench.registry import LIVE
from pt2bench.results.manifest import Manifest
from pt2bench.results.store import Run, read_runs, write_whole


def _note_of(run: Run) -> Path:
    """A stored run holds no folders and no secrets, so those wait here until the run ends."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "pt2bench" / "unfinished" / f"{run.id}.json"


def _read_note(run: Run) -> dict[str, Any]:
    try:
        return json.loads(_note_of(run).read_bytes())
    except (OSError, ValueError):
        return {}


def remember(run: Run, request: Request, sources: Sources) -> None:
    if _is_live(request.stored()):
        return

    def findable(text: object) -> object:
        return str(Path(text).absolute()) if isinstance(text, str) and _is_a_file(text) else text

    flags = {name: findable(value) for name, value in request.flags.items()}
    whole = replace(request, scenarios=[str(findable(s)) for s in request.scenarios], flags=flags)
    note = _note_of(run)
    # Without the note, `--resume` asks for what it lacks.
    with contextlib.suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.parent.chmod(0o700)
        content = {"request": asdict(whole), "files": sources.files}
        write_whole(note, json.dumps(content, default=str))


def _is_live(stored_request: dict[str, Any]) -> bool:
    return f'"{LIVE}' in json.dumps(stored_request)


def _is_a_file(text: str) -> bool:
    """Say whether the text names a file, or a factory in one."""
    if "." not in text and "/" not in text:  # A plain word is a value, even if a file has its name.
        return False
    before_factory = text.rpartition(":")[0]
    return any(map(os.path.exists, (text, before_factory)))


def forget(run: Run) -> None:
    with contextlib.suppress(OSError):
        _note_of(run).unlink()


def interrupted_run(request: Request | None, results: Path) -> tuple[Run, Request]:
    """Return the latest unfinished run of this request, or with None of any, and its request."""
    for run in reversed(read_runs(results)):
        if run.wall_s is not None or "tune" in run.manifest.request:
            continue
        if request and Request().stored() | run.manifest.request != request.stored():
            continue
        if _is_live(run.manifest.request):
            raise InputError(
                f"run {run.id} cannot be resumed: it measured live objects, which were not "
                "stored. Its rows are kept; to resume an earlier run, repeat that run's options"
            )
        if run.manifest.sources is None:
            raise InputError(
                f"run {run.id} cannot be resumed: an earlier pt2bench made it and did not record "
                "which code ran. Its rows are kept; start a new run"
            )
        return run, request or _request_of(run)
    raise InputError(f"no interrupted run in {results}{' has these options' if request else ''}")


def _request_of(run: Run) -> Request:
    note = _read_note(run)
    if "request" in note:
        return Request(**note["request"])
    if MASK in json.dumps(run.manifest.request):
        raise InputError(
            f"run {run.id} was stored without its secrets; repeat its options with --resume"
        )
    return Request(**run.manifest.request)


def require_same_sources(run: Run, sources: Sources) -> None:
    assert run.manifest.sources is not None
    _refuse_changes(run, sources.carry_over(run.manifest.sources, _read_note(run).get("files", {})))


def require_unchanged(run: Run, now: Manifest, plan: Sequence[PlannedCase]) -> None:
    """One manifest must be true of every row."""
    if any("threads" in row.extra for row in run.rows):  # The measured code sets its own.
        now = replace(now, threads=run.manifest.threads)
    changes = [*now.changes_since(run.manifest), now.other_conditions(run.manifest)]
    params = {(case.scenario.name, case.named.name): case.named.params for case in plan}
    for row in run.rows:
        if (row.scenario, row.case) not in params:
            changes.append(f"these options no longer make the case '{row.case}'")
            continue
        today = params[row.scenario, row.case]
        digests = [key for key in today if key.endswith("_sha256")]
        for key in digests:
            if today[key] != row.params.get(key):
                changes.append(f"{key.removesuffix('_sha256')} is another file")
    _refuse_changes(run, [change for change in changes if change])


def _refuse_changes(run: Run, changes: Sequence[str]) -> None:
    if changes:
        raise InputError(f"run {run.id} cannot be resumed: {', '.join(dict.fromkeys(changes))}")
