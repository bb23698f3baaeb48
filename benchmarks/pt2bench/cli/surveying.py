"""The commands that say what can be measured here."""

import statistics
import time
from collections.abc import Sequence

import psutil

from pt2bench.cases import expand, parameters
from pt2bench.cli.options import Parser
from pt2bench.environment.hardware import describe_hardware
from pt2bench.measure.budget import PRESETS
from pt2bench.processes.pool import WorkerPool
from pt2bench.registry import BUILT_IN, load_scenario
from pt2bench.report.formats import format_flat
from pt2bench.report.table import wrapped

NEEDS = {
    "backend:inductor": "inductor",
    "fbgemm": "fbgemm",
    "torchrec": "torchrec",
    "triton": "triton",
    "native": "native kernels",
}
NOISY_SPREAD = 0.05
BUSY_PERCENT = 20


def list_command(parser: Parser, argv: Sequence[str]) -> int:
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO|FILE.py")
    parser.add_format()
    options = parser.parse(argv)
    records = []
    for scenario in map(load_scenario, options.scenarios or BUILT_IN):
        records.append(
            {
                "scenario": scenario.name,
                "summary": scenario.summary,
                "variants": list(scenario.variants),
                "flags": [parameter.flag for parameter in parameters(scenario).values()],
                **{name: [case.name for case in expand(scenario, name, {})] for name in PRESETS},
            }
        )
    if options.format != "table":
        print(format_flat(records, options.format))
    for record in records if options.format == "table" else ():
        print(wrapped(f"{record.pop('scenario')}: {record.pop('summary')}"))
        for key, names in record.items():
            print(wrapped(f"{key}: {', '.join(names)}", indent="  "))
    return 0


def doctor_command(parser: Parser, argv: Sequence[str]) -> int:
    parser.parse(argv)
    noise = describe_noise(psutil.cpu_percent(0.5), _spread_of_fixed_work())
    with WorkerPool("cuda", threads=1) as pool:
        stack, gpu_problem = vars(pool.stack), pool.problem(["cuda"])
    hardware = describe_hardware(stack["gpu"])
    print(f"{hardware['cpu']}, {hardware['cpus']} CPUs, {hardware['memory_gib']} GiB")
    print(", ".join(f"{name} {version}" for name, version in stack["versions"].items()))
    # Mends are not folded to the table's width, so that they can be pasted.
    print(f"{'GPU':<15} {gpu_problem or 'ok: ' + stack['gpu']}")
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
