"""The commands that say what can be measured here."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

import click
import psutil

from pt2bench.cases import expand, flag_in_run, parameters
from pt2bench.cli import options
from pt2bench.environment.hardware import describe_hardware
from pt2bench.measure.budget import PRESETS
from pt2bench.processes.pool import WorkerPool
from pt2bench.registry import BUILT_IN, load_scenario
from pt2bench.report.formats import format_flat
from pt2bench.report.text import wrapped
from pt2bench.scenario import Scenario

NEEDS = {
    "backend:inductor": "inductor",
    "fbgemm": "fbgemm",
    "torchrec": "torchrec",
    "triton": "triton",
    "native": "native kernels",
}
NOISY_SPREAD = 0.05
BUSY_PERCENT = 20


@click.command("list")
@options.scenarios
@options.output_format
def list_scenarios(scenarios: Sequence[str], form: str) -> int:
    """List scenarios, with their variants, flags and cases."""
    records = [_describe(load_scenario(source)) for source in scenarios or BUILT_IN]
    if form != "table":
        print(format_flat(records, form))
        return 0
    for record in records:
        print(wrapped(f"{record['scenario']}: {record['summary']}"))
        for key in ("variants", "flags", *PRESETS):
            print(wrapped(f"{key}: {', '.join(record[key])}", indent="  "))
    return 0


def _describe(scenario: Scenario[Any]) -> dict[str, Any]:
    flags = [flag_in_run(name) for name in parameters(scenario)]
    record = {
        "scenario": scenario.name,
        "summary": scenario.summary,
        "variants": list(scenario.variants),
        "flags": flags,
    }
    for preset in PRESETS:
        record[preset] = [case.name for case in expand(scenario, preset, {})]
    return record


@click.command()
def doctor() -> int:
    """Say what this machine can run, and how to fix the rest."""
    noise = describe_noise(psutil.cpu_percent(0.5), _spread_of_fixed_work())
    with WorkerPool("cuda", threads=1) as pool:
        stack = pool.stack
        gpu_problem = pool.problem(["cuda"])
    hardware = describe_hardware(stack.gpu)
    print(f"{hardware['cpu']}, {hardware['cpus']} CPUs, {hardware['memory_gib']} GiB")
    print(", ".join(f"{name} {version}" for name, version in stack.versions.items()))
    # Fixes are not folded to the table's width, so that they can be pasted.
    print(f"{'GPU':<15} {gpu_problem or f'ok: {stack.gpu}'}")
    with WorkerPool("cpu", threads=1) as pool:
        for need, label in NEEDS.items():
            print(f"{label:<15} {pool.problem([need]) or 'ok'}", flush=True)
    print(f"{'noise':<15} {noise}")
    return 0


def describe_noise(busy_percent: float, spread: float) -> str:
    facts = f"CPUs {busy_percent:.0f}% busy, a fixed loop varies by {spread:.0%}"
    if busy_percent > BUSY_PERCENT or spread > NOISY_SPREAD:
        return (
            f"warning: noisy machine ({facts}). Trust ratios within a run, not times across runs."
        )
    return f"ok: {facts}"


def _spread_of_fixed_work() -> float:
    seconds = []
    for _ in range(100):
        start = time.perf_counter()
        sum(range(300_000))
        seconds.append(time.perf_counter() - start)
    deciles = statistics.quantiles(seconds, n=10)
    return (deciles[-1] - deciles[0]) / statistics.median(seconds)
