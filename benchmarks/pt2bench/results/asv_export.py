"""Stored runs as asv history.

asv keeps one result for each commit, so two nights on one commit would overwrite each other. The
export therefore has a git repository of its own, with a commit for each run.
"""

import json
import re
import shutil
import subprocess
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from pt2bench.environment import git
from pt2bench.errors import InputError
from pt2bench.results.store import Run

MARKER = ".pt2bench-export"
# asv's name, the row's key, and the unit.
METRICS = (
    ("latency", "latency_s", "seconds"),
    ("compile_cold", "compile_cold_s", "seconds"),
    ("compile_warm", "compile_warm_s", "seconds"),
    ("recompiles", "recompiles", "recompiles"),
    ("peak_memory", "peak_bytes", "bytes"),
)


def suite_name(scenario: str) -> str:
    return re.sub(r"\W", "_", scenario)


def export_asv(runs: Sequence[Run], folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        if not (folder / MARKER).exists():
            raise InputError(f"{folder} is not an earlier export and not empty; choose another")
        for own in ("timeline", "results", "html"):
            shutil.rmtree(folder / own, ignore_errors=True)
    _write(folder / MARKER, {})
    commits = _make_timeline(runs, folder / "timeline")
    labels: dict[str, dict[str, None]] = {}
    for run, commit in zip(runs, commits, strict=True):
        machine = folder / "results" / suite_name(run.manifest["hardware_key"])
        _write(machine / "machine.json", {"machine": machine.name, "version": 1})
        by_suite = _figures(run)
        for name, figures in by_suite.items():
            labels.setdefault(name, {}).update(dict.fromkeys(figures))
        _write(machine / f"{commit[:12]}.json", _result_file(run, commit, machine.name, by_suite))
    benchmarks: dict[str, Any] = {
        name: _benchmark(name, list(rows)) for name, rows in labels.items()
    }
    _write(folder / "results" / "benchmarks.json", benchmarks | {"version": 2})
    config = {"version": 1, "project": "pt2bench", "repo": "timeline", "branches": ["main"]}
    _write(folder / "asv.conf.json", config | {"dvcs": "git"})


def _figures(run: Run) -> dict[str, dict[str, float]]:
    by_suite: dict[str, dict[str, float]] = {}
    for row in run.rows:
        # Rows of different versions must not share a line.
        label = _quoted(f"{row.case}: {row.variant} (v{row.scenario_version})")
        for metric, key, _ in METRICS:
            if (value := getattr(row, key)) is not None:
                by_suite.setdefault(f"{suite_name(row.scenario)}.track_{metric}", {})[label] = value
    return by_suite


def _quoted(text: str) -> str:
    """asv's pages insert labels as HTML."""
    return repr(re.sub(r"[<>&\"'\\]", "_", text))


def _result_file(
    run: Run, commit: str, machine: str, by_suite: dict[str, dict[str, float]]
) -> dict[str, Any]:
    conditions = {key: str(run.manifest[key]) for key in ("device", "threads", "preset")}
    return {
        "version": 2,
        "commit_hash": commit,
        "env_name": "pt2bench",
        "date": _seconds(run) * 1000,
        # Not torch's version: as a parameter it would split the line and hide the step.
        "params": {"machine": machine, **conditions},
        "python": "3",
        "requirements": {},
        "env_vars": {},
        "result_columns": ["result", "params", "version"],
        "results": {name: [list(f.values()), [list(f)], "1"] for name, f in by_suite.items()},
        "durations": {},
    }


def _benchmark(name: str, labels: list[str]) -> dict[str, Any]:
    unit = next(unit for metric, _, unit in METRICS if name.endswith(f".track_{metric}"))
    shape = {"params": [labels], "param_names": ["row"]}
    return {"name": name, "type": "track", "unit": unit, "version": "1", "code": "", **shape}


def _make_timeline(runs: Sequence[Run], folder: Path) -> list[str]:
    script, torch_before = [], None
    for number, run in enumerate(runs, 1):
        versions = run.manifest["versions"]
        message = f"{run.id}\n\ncommit {run.manifest.get('commit')}\n{json.dumps(versions)}\n"
        script.append(
            f"commit refs/heads/main\nmark :{number}\ncommitter pt2bench <> {_seconds(run)} +0000\n"
            f"data {len(message.encode())}\n{message}"
        )
        if (torch := versions.get("torch")) != torch_before:
            tag = re.sub(r"[^\w.]+", "-", f"torch-{torch}-run{number}")
            script.append(f"reset refs/tags/{tag}\nfrom :{number}\n")
        torch_before = torch
    if git.ask("init", "--quiet", "--initial-branch=main", str(folder)) is None:
        raise InputError("the asv export needs git 2.28 or later")
    feed = "\n".join(script).encode()
    subprocess.run(["git", "fast-import", "--quiet"], input=feed, cwd=folder, check=True)
    return (git.ask("rev-list", "--reverse", "main", cwd=folder) or "").split()


def _seconds(run: Run) -> int:
    return int(datetime.fromisoformat(run.manifest["created"]).timestamp())


def _write(file: Path, content: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))
