"""Measures how soon plans give their first answer in a new process."""

import json
import time

from pt2bench.jobs.tune.plan_runner import WARM_SHARE, PlanRunner
from pt2bench.jobs.tune.screening import Screening
from pt2bench.processes.handles import Failure

SCRIPT = "pt2bench.scenarios.compile_granularity.start_up"


def seconds_to_measure(one: PlanRunner, set_up_seconds: float) -> float:
    """Estimate the whole process, from the time that it took to start and survey the model."""
    return set_up_seconds + (WARM_SHARE * one.compile_seconds if one.plan.compiles else 0)


def measure_start(screening: Screening, one: PlanRunner, deadline: float) -> None:
    """Add `start_s` to its figures, or else the reason why that is unknown."""
    screening.say(f"starting {one.name} in a new process")
    references = screening.references
    reply = one.file.with_name("started.json")
    cache = references.path(references.cache(one.cache_name()))
    request = {
        "fields": one.job().fields | {"plan": str(one.file)},
        "is_lossy": one.plan.is_lossy,
        "threads": screening.pool.threads,
        "reply": str(reply),
    }
    caches = {
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
        "TRITON_CACHE_DIR": str(cache / "triton"),
    }
    figures = one.measurements.figures
    try:
        with screening.sampler.clock.charge("starting"):
            seconds = deadline - time.monotonic()
            screening.pool.run_module(SCRIPT, json.dumps(request), caches, seconds)
    except Failure as failure:
        figures["start_unknown"] = failure.reason
        return
    started = json.loads(reply.read_bytes())
    if started.pop("is_right"):
        figures.update(started)
    else:
        figures["start_unknown"] = "its first answer there was not that of the model built again"
