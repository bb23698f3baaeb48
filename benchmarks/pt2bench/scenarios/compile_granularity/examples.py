"""Keeps eager's outputs on inputs that are not timed, and measures a plan's losses on them.

Each is a file in one folder, named by its number.
"""

import math
import pickle
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pt2bench import answers, protocol
from pt2bench.errors import InputError
from pt2bench.models import loading
from pt2bench.scenario import Observed
from pt2bench.scenarios.compile_granularity import generation, subsets, work
from pt2bench.scenarios.compile_granularity.case import CALIBRATION, Case
from pt2bench.scenarios.compile_granularity.forward import inference
from pt2bench.scenarios.compile_granularity.qualities import Quality

MOST_FOR_CALIBRATION = 16


@dataclass(frozen=True)
class Example:
    batch: Any
    expected: Any
    is_new: list[bool]


def record_examples(
    case: Case, request: protocol.RecordExamples, folder: Path
) -> protocol.ExamplesRecorded:
    model, given = loading.load(str(case.model))
    inputs = work.in_dtype(case, list(given))
    model = work.ready(case, model, inputs)
    spare = subsets.spare(case, inputs)[request.skip :]
    most = math.ceil(request.share * len(spare))
    most = min(most, request.most_inputs or most)
    chosen = spare[:most]
    if not spare and not request.skip:  # The loss is then known for these few, and for no others.
        timed = subsets.timed(case, inputs)
        chosen = [subsets.Spare(one, [True] * subsets.example_count(one)) for one in timed]

    folder.mkdir(exist_ok=True)
    began = time.monotonic()
    count = 0
    for one in chosen:
        example = _eager_example(case, model, one)
        if count == 0:  # A measure that does not fit the output stops the run here.
            Quality(case).losses(example.expected, example.expected, example.batch)
        _save(example, folder / str(count))
        count += 1
        if time.monotonic() - began > (request.seconds or math.inf):
            break
    seconds_each = (time.monotonic() - began) / max(count, 1)

    for_calibration = [one.given for one in chosen[: min(count, MOST_FOR_CALIBRATION)]]
    calls = [((), one) if isinstance(one, Mapping) else (one, {}) for one in for_calibration]
    _save(calls, folder / CALIBRATION)
    left = spare[count:]
    examples_left = sum(sum(one.is_new) for one in left)
    return protocol.ExamplesRecorded(count, seconds_each, len(left), examples_left)


def _eager_example(case: Case, model: nn.Module, one: subsets.Spare) -> Example:
    if case.mode == "generate":
        batch, logits = generation.batch_and_logits(case, model, one.given)
        return Example(batch, logits, one.is_new)
    return Example(one.given, inference(case, model)(work.on_device(one.given)), one.is_new)


def _save(content: Any, file: Path) -> None:
    try:
        torch.save(content, file)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"--quality needs inputs and outputs that pickle can save: {error}"
        ) from error


def examples_in(folder: Path) -> Iterator[Example]:
    numbers = sorted(int(file.name) for file in folder.iterdir() if file.name.isdigit())
    for number in numbers:
        yield torch.load(folder / str(number), weights_only=False)


def measure_losses(case: Case, step: Observed, folder: Path) -> protocol.Losses:
    quality = Quality(case)
    by_input = []
    for example in examples_in(folder):
        output = step.answer(step(work.on_device(example.batch)))["output"]
        if answers.flatten(output).keys() != answers.flatten(example.expected).keys():
            raise RuntimeError("on another input, its output has other parts than eager's")
        totals, units = quality.losses(output, example.expected, example.batch)
        is_new = torch.tensor(example.is_new)
        if len(totals) == len(is_new):
            totals = totals[is_new]
            units = units[is_new]
        loss = protocol.InputLoss(
            total=float(totals.sum()),
            units=int(units.sum()),
            examples=len(totals),
            worst=float(totals.max()),
        )
        by_input.append(loss)
    return protocol.Losses(by_input, quality.counts(by_input))
