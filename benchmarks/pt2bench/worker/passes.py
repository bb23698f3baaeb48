"""Runs a step on one batch in the way that makes answers comparable, and keeps them on disk."""

import random
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.utils.serialization  # Or each worker would import it at its first load.

from pt2bench import answers
from pt2bench.answers import Place
from pt2bench.scenario import Observed, Step, current_device
from pt2bench.units import human_bytes
from pt2bench.worker.check import Expected
from pt2bench.worker.inputs import Input, is_input


def seed(value: int = 0) -> None:
    random.seed(value)
    np.random.seed(value)
    if current_device() == "cpu":  # Seeding absent devices takes milliseconds.
        torch.default_generator.manual_seed(value)
    else:
        torch.manual_seed(value)


def output_of(step: Observed, given: Input, position: int, run: Step | None = None) -> Any:
    """Run the step on the restored batch. `run` replaces `step.run`, to wrap it."""
    batch = given.restored()
    seed(position)  # So that dropout draws the same mask in every variant.
    step.before()
    if run is None:
        run = step.run
    return run(batch)


def leaves_of(answer: Any, given: Input, expected: Expected | None = None) -> dict[Place, Any]:
    """Return the answer's leaves, with the inputs that this step or the reference changed."""
    changed_by_reference = []
    if expected is not None:
        changed_by_reference = [place for place in expected.leaves if is_input(place)]
    return answers.flatten(answer) | given.changes(also=changed_by_reference)


def save(content: Any, file: Path) -> None:
    partial = file.with_name(f"{file.name}.partial")  # The old one may be mapped.
    try:
        torch.save(content, partial)
    except (OSError, RuntimeError) as error:  # torch's own words for a full disk name no cause.
        free = human_bytes(shutil.disk_usage(file.parent).free)
        raise OSError(
            f"cannot write to the scratch disk, which has {free} free; set TMPDIR to a larger "
            f"one ({error})"
        ) from error
    partial.replace(file)


def load(file: Path) -> Any:
    return torch.load(file, weights_only=False, mmap=True)
