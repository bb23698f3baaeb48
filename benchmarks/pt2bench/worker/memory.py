"""One profiled pass over the stream: peak tensor memory, and which steps ran compiled code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pt2bench.environment import torch_private
from pt2bench.scenario import Step

STEP_MARK = "pt2bench step"


@dataclass(frozen=True)
class Profiled:
    peak_bytes: int
    compiled_steps: int


def profile_pass(step: Step, batches: Sequence[Any], device: str) -> Profiled:
    on_gpu = device != "cpu"
    peak = 0
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=not on_gpu) as profile:
        for batch in batches:
            if on_gpu:
                torch.cuda.reset_peak_memory_stats()
                before = torch.cuda.memory_allocated()
            with torch.profiler.record_function(STEP_MARK):
                step(batch)
            if on_gpu:
                peak = max(peak, torch.cuda.max_memory_allocated() - before)
    held = position = 0
    compiled = set()
    for event in torch_private.profiler_events(profile):
        if event.name() == STEP_MARK:
            held, position = 0, position + 1
        elif event.name() == "[memory]":
            held += event.nbytes()
            peak = max(peak, held)
        elif event.name().startswith(torch_private.COMPILED_REGION):
            compiled.add(position)
    return Profiled(peak, len(compiled))
