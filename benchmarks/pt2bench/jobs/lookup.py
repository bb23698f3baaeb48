"""Finds what `bench show` and `bench report` are asked for: a run or a comparison."""

from pathlib import Path

from pt2bench.errors import InputError
from pt2bench.results.store import Run, find_run, read_runs, run_folders
from pt2bench.verdicts.comparison_store import (
    SUFFIX,
    StoredComparison,
    comparison_files,
    read_comparison,
    read_comparisons,
)


def find_stored(results: Path, name: str | None) -> Run | StoredComparison:
    """Find one by its path, its id or a unique part of its id. No name means the latest."""
    if not name or name == "latest":
        return _latest(results)
    if Path(name).is_dir():
        return _latest(Path(name))
    if name.endswith(".json") and Path(name).is_file():
        return read_comparison(Path(name))

    runs = [folder for folder in run_folders(results) if name in folder.name]
    files = [file for file in comparison_files(results) if _is_called(file, name)]
    count = len(runs) + len(files)
    if count != 1:
        raise InputError(f"{count or 'no'} runs or comparisons in {results} match '{name}'")
    if files:
        return read_comparison(files[0])
    return find_run(results, name)


def _is_called(file: Path, name: str) -> bool:
    return name == file.name or name in file.name.removesuffix(SUFFIX)


def _latest(results: Path) -> Run | StoredComparison:
    files = comparison_files(results)
    if len(files) == 1 and not run_folders(results):
        return read_comparison(files[0])  # With nothing else to show, damage is an error.
    comparisons = read_comparisons(results)
    if not comparisons:
        return find_run(results, None)
    run = latest_run(results)
    if run and run.manifest.created > comparisons[-1].created:
        return run
    return comparisons[-1]


def latest_run(results: Path) -> Run | None:
    """Return the latest run that can be read, if there is one."""
    runs = read_runs(results)
    return runs[-1] if runs else None
