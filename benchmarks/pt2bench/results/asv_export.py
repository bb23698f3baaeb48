"""Stored runs as asv history.

asv keeps one result for each commit, so two nights on one commit would overwrite each other. The
export therefore has a git repository of its own, with a commit for each run.
"""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from pt2bench.environment import git
from pt2bench.errors import InputError
from pt2bench.metrics import COLD, LATENCY, PEAK, RECOMPILES, WARM
from pt2bench.results.store import Run

MARKER = ".pt2bench-export"
TRACKED = {
    "latency": LATENCY,
    "compile_cold": COLD,
    "compile_warm": WARM,
    "recompiles": RECOMPILES,
    "peak_memory": PEAK,
}
METRICS = [(name, metric.key, metric.unit) for name, metric in TRACKED.items()]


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
    benchmarks: dict[str, Any] = {}
    for run, commit in zip(runs, commits, strict=True):
        machine = folder / "results" / suite_name(run.manifest.hardware_key)
        _write(machine / "machine.json", {"machine": machine.name, "version": 1})
        by_suite: dict[str, dict[str, float]] = {}
        for name, unit, label, value in _figures(run):
            by_suite.setdefault(name, {})[label] = value
            if name not in benchmarks:
                benchmarks[name] = _new_benchmark(name, unit)
            labels = benchmarks[name]["params"][0]
            if label not in labels:
                labels.append(label)
        _write(machine / f"{commit[:12]}.json", _result_file(run, commit, machine.name, by_suite))
    _write(folder / "results" / "benchmarks.json", benchmarks | {"version": 2})
    config = {"version": 1, "project": "pt2bench", "repo": "timeline", "branches": ["main"]}
    _write(folder / "asv.conf.json", config | {"dvcs": "git"})


def _new_benchmark(name: str, unit: str) -> dict[str, Any]:
    return {
        "name": name,
        "unit": re.sub(r"\W", " ", unit),
        "params": [[]],
        "type": "track",
        "version": "1",
        "code": "",
        "param_names": ["row"],
    }


def _figures(run: Run) -> Iterator[tuple[str, str, str, float]]:
    """Yield each figure as its benchmark's name, its unit, its row's label and its value."""
    for row in run.rows:
        # Rows of different versions must not share a line.
        label = _quoted(f"{row.case}: {row.variant} (v{row.scenario_version})")
        declared = {suite_name(metric.key): metric for metric in row.metrics}
        for name, metric in (TRACKED | declared).items():
            value = row.figure(metric.key)
            if isinstance(value, int | float):
                yield f"{suite_name(row.scenario)}.track_{name}", metric.unit, label, value


def _quoted(text: str) -> str:
    """Quote a label, without the characters that asv's pages would read as HTML."""
    return repr(re.sub(r"[<>&\"'\\]", "_", text))


def _result_file(
    run: Run, commit: str, machine: str, by_suite: dict[str, dict[str, float]]
) -> dict[str, Any]:
    conditions = {key: str(getattr(run.manifest, key)) for key in ("device", "threads", "preset")}
    results = {}
    for name, by_label in by_suite.items():
        results[name] = [list(by_label.values()), [list(by_label)], "1"]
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
        "results": results,
        "durations": {},
    }


def _make_timeline(runs: Sequence[Run], folder: Path) -> list[str]:
    """Make a repository with a commit for each run and a tag for each torch. Return the commits."""
    script = []
    torch_before = None
    for number, run in enumerate(runs, 1):
        versions = run.manifest.versions
        message = f"{run.id}\n\ncommit {run.manifest.commit}\n{json.dumps(versions)}\n"
        script.append(
            f"commit refs/heads/main\nmark :{number}\ncommitter pt2bench <> {_seconds(run)} +0000\n"
            f"data {len(message.encode())}\n{message}"
        )
        torch = versions.get("torch")
        if torch != torch_before:
            tag = re.sub(r"[^\w.]+", "-", f"torch-{torch}-run{number}")
            script.append(f"reset refs/tags/{tag}\nfrom :{number}\n")
        torch_before = torch
    if git.ask("init", "--quiet", "--initial-branch=main", str(folder)) is None:
        raise InputError("the asv export needs git 2.28 or later")
    feed = "\n".join(script).encode()
    subprocess.run(["git", "fast-import", "--quiet"], input=feed, cwd=folder, check=True)
    return (git.ask("rev-list", "--reverse", "main", cwd=folder) or "").split()


def _seconds(run: Run) -> int:
    return int(datetime.fromisoformat(run.manifest.created).timestamp())


def _write(file: Path, content: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))
