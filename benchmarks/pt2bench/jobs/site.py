"""A static site: for each folder of runs, asv's history and the report, under one index.

The stored comparisons have one page of their own.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from pt2bench.errors import InputError
from pt2bench.report.html import render_html, render_index
from pt2bench.results.asv_export import export_asv
from pt2bench.results.store import NIGHTLY, Run, read_runs, run_folders, write_whole
from pt2bench.verdicts.comparison_store import read_comparisons


def build_site(results: Path, output: Path) -> Path:
    """Write the site, and return the path of its index."""
    within = [run.relative_to(results).parts for run in run_folders(results)]
    entries = []
    for name in sorted({parts[0] for parts in within if len(parts) > 1}):
        runs = read_runs(results / name)
        if runs:
            _publish_asv(runs, output / name)
            write_whole(output / name / "report.html", render_html(runs[-1], runs))
            entries.append(_entry(name, runs))
    output.mkdir(parents=True, exist_ok=True)
    comparisons = read_comparisons(results)
    if comparisons:
        write_whole(output / "comparisons.html", render_html(comparisons[-1], [], comparisons))
    write_whole(output / "index.html", render_index(entries, comparisons))
    return output / "index.html"


def _publish_asv(runs: list[Run], folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()) and not (folder / "info.json").exists():
        raise InputError(f"{folder} is not empty and not an earlier site; choose another --output")
    with tempfile.TemporaryDirectory() as export:
        export_asv(runs, Path(export))
        command = [sys.executable, "-m", "asv", "publish", "--html-dir", str(folder.resolve())]
        done = subprocess.run(command, cwd=export, capture_output=True, text=True)
    if done.returncode:
        raise InputError(
            f"asv could not publish {folder.name}: {(done.stdout + done.stderr)[-500:]}"
        )


def _entry(name: str, runs: list[Run]) -> dict[str, Any]:
    outcome = None
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        outcome = json.loads((runs[-1].folder / NIGHTLY).read_bytes())["outcome"]
    return {"name": name, "count": len(runs), "latest": runs[-1].manifest, "outcome": outcome}
