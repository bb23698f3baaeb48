"""The requests that time nothing: a case's batches, its right answers and facts of its model."""

import dataclasses
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pt2bench import protocol
from pt2bench.environment import toolchain
from pt2bench.scenario import ModelTools
from pt2bench.worker import across_sides, recording
from pt2bench.worker.job import Job, own_copy, scenario_and_case
from pt2bench.worker.recorder import Recorder


def make_stream(request: protocol.MakeStream) -> protocol.StreamMade:
    """Write the batches. It has a process of its own, so that no step's process has drawn them."""
    torch.compiler.set_stance("force_eager")
    Job(request.job).new_stream()
    return protocol.StreamMade(toolchain.model_libraries())


def record_reference(request: protocol.RecordReference) -> protocol.Recorded:
    job = recording.record(request.reference)

    def mean_of(count: Callable[[Any, Any], int] | None) -> float | None:
        if count is None:
            return None
        return statistics.mean(count(job.case, batch) for batch in job.batches)

    return protocol.Recorded(
        bytes_moved=mean_of(job.scenario.bytes_of),
        flops=mean_of(job.scenario.flops_of),
        libraries=toolchain.model_libraries(),
    )


def probe_rounding(request: protocol.ProbeRounding) -> protocol.Probed:
    return _recorder(request.reference).probe(request.number)


def check_reference(
    request: protocol.CheckReference, learn_rounding: Callable[[], None]
) -> protocol.Finding:
    return protocol.Finding(_recorder(request.reference).first_failed_check(learn_rounding))


def _recorder(reference: protocol.ReferenceSpec) -> Recorder:
    return recording.recorder_of(Job(reference.job), reference)


def compare_sides(
    request: protocol.CompareSides, learn_rounding: Callable[[], None]
) -> protocol.Finding:
    change = across_sides.changed_answer(
        Path(request.base_answers),
        Path(request.head_answers),
        Job(request.job).tolerance,
        learn_rounding,
    )
    if change and across_sides.inputs_differ(Path(request.base_stream), Path(request.head_stream)):
        change += ". The inputs changed too; if that is meant, raise the scenario's version"
    return protocol.Finding(change)


def survey(request: protocol.Survey) -> protocol.Surveyed:
    tools, case = _model_tools(request.job)
    facts = tools.survey(case, request)
    return protocol.Surveyed(dataclasses.asdict(facts), toolchain.model_libraries())


def record_examples(request: protocol.RecordExamples) -> protocol.ExamplesRecorded:
    tools, case = _model_tools(request.job)
    return tools.record_examples(case, request, own_copy(request.place))


def blame_layers(request: protocol.BlameLayers) -> protocol.LayersBlamed:
    tools, case = _model_tools(request.job)
    return tools.blame_layers(case, request, own_copy(request.place))


def _model_tools(spec: protocol.JobSpec) -> tuple[ModelTools, Any]:
    torch.compiler.set_stance("force_eager")
    scenario, case = scenario_and_case(spec)
    assert scenario.model_tools is not None
    return scenario.model_tools, case
