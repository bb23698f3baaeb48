"""Passes on what exported plans have built: to later plans, and to the user."""

import os
import shutil
from pathlib import Path

from pt2bench.errors import InputError
from pt2bench.jobs.tune.plan_runner import PlanRunner
from pt2bench.models.plan_file import files_of, is_an_unedited_plan
from pt2bench.results.store import write_whole

ONNX = "onnx"
ANSWER = "answer.pt"


def lend_onnx_file(lender: PlanRunner, borrower: PlanRunner) -> bool:
    """Spare a plan the export that another has made. Return whether there was one."""
    exports = list(files_of(lender.file).glob(f"*/{ONNX}"))
    for export in exports:
        folder = files_of(borrower.file) / export.parent.name
        shutil.copytree(export, folder / ONNX, copy_function=os.link)
        shutil.copy(export.parent / ANSWER, folder)
    return bool(exports)


def provide_calibration(one: PlanRunner, calibration: Path) -> None:
    files_of(one.file).mkdir(exist_ok=True)
    shutil.copy(calibration, files_of(one.file))


def require_writable(emit: Path, code_files: list[str]) -> None:
    if emit.is_dir() or emit.suffix != ".py":
        raise InputError(f"--emit takes the name of a .py file, not '{emit}'")
    if emit.exists() and any(Path(file).exists() and emit.samefile(file) for file in code_files):
        raise InputError(f"--emit would overwrite the model's own file, {emit}")
    if emit.exists() and emit.stat().st_size and not is_an_unedited_plan(emit):
        raise InputError(
            f"--emit would overwrite {emit}, which is not a plan as `bench tune` wrote it; "
            "give another name, or delete the file"
        )
    if files_of(emit).is_file():
        raise InputError(f"--emit may need the folder {files_of(emit)}, and that is a file")
    emit.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(emit.parent, os.W_OK):
        raise InputError(f"cannot write {emit}: permission denied")


def emit_plan(chosen: PlanRunner, emit: Path) -> None:
    """Write the plan, and beside it the program that was measured. The user's inputs stay out."""
    for answer in files_of(chosen.file).glob(f"*/{ANSWER}"):
        built = [path for path in answer.parent.iterdir() if path.is_dir()]
        if len(built) > 1:  # The ONNX file was only a step on the way.
            built = [path for path in built if path.name != ONNX]
        folder = files_of(emit) / answer.parent.name
        # What is there may be from other code with equal weights, and must not be mixed with this.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for path in built:
            shutil.copytree(path, folder / path.name)
        shutil.copy(answer, folder)
    write_whole(emit, chosen.source)
