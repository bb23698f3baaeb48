"""What the user asked to have measured."""

import json
import numbers
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from pt2bench import problem_files
from pt2bench.environment.devices import DEVICES
from pt2bench.environment.machine import usable_cpus
from pt2bench.errors import InputError, unknown
from pt2bench.measure.budget import PRESETS, Budget
from pt2bench.redaction import redacted, scrubbed
from pt2bench.scenario import Scenario, torchrun_world_size

# With so few, a step on all of them shares a core with whatever else the machine does.
FEW_CORES = 2


@dataclass(frozen=True)
class Request:
    scenarios: Sequence[str] = ()
    preset: str = "quick"
    variants: Sequence[str] = ()
    flags: Mapping[str, Any] = field(default_factory=dict)
    cases: Sequence[str] = ()
    device: str = "cpu"
    threads: int | None = None
    timeout: float | None = None
    processes: int | None = None
    profile: bool = False
    shard: Sequence[int] | None = None
    """(I, N): every Nth case, from the Ith."""
    precision: float | None = None
    """In percent."""
    budget: float | None = None
    explain: bool = False

    def __post_init__(self) -> None:
        """Take each KernelBench problem among the scenarios as a value of `--model`."""
        problems = [source for source in self.scenarios if problem_files.is_problem(source)]
        if not problems:
            return
        if "model" in self.flags:
            raise InputError(f"{problems[0]} is a model already, so leave out --model")
        others = [one for one in self.scenarios if one not in (*problems, problem_files.SCENARIO)]
        model = problems[0] if len(problems) == 1 else problems
        object.__setattr__(self, "scenarios", [problem_files.SCENARIO, *others])
        object.__setattr__(self, "flags", {**self.flags, "model": model})

    @property
    def thread_count(self) -> int:
        if self.threads:
            return self.threads
        cores = usable_cores()
        if cores <= FEW_CORES:
            return 1
        sharing = int(os.environ["LOCAL_WORLD_SIZE"]) if torchrun_world_size() else 1
        return max(1, cores // sharing)

    def announce_threads(self) -> None:
        """Say so if the default leaves a core unused."""
        if self.threads is None and 1 < usable_cores() <= FEW_CORES:
            print(
                f"using 1 thread, because {usable_cores()} cores cannot all be timed steadily; "
                "the option `threads` sets another count",
                file=sys.stderr,
                flush=True,
            )

    @property
    def code_files(self) -> list[Path]:
        """The Python files that it names: scenarios, models and plans."""
        values = list(self.scenarios)
        for _, given in sorted(self.flags.items()):
            values += map(str, given if isinstance(given, list) else [given])
        return [Path(file).resolve() for file in python_files(values) if Path(file).is_file()]

    def stored(self) -> dict[str, Any]:
        return scrubbed(json.loads(json.dumps(asdict(self), default=str)))

    def shown(self) -> dict[str, Any]:
        """Return it as a report may quote it, in a command that finds its files from here."""

        def from_here(value: Any) -> Any:
            return value.removeprefix(f"{Path.cwd()}/") if isinstance(value, str) else value

        scenarios = [from_here(source) for source in self.scenarios]
        flags = {name: from_here(value) for name, value in self.flags.items()}
        return redacted(asdict(replace(self, scenarios=scenarios, flags=flags)))

    def budget_for(self, scenario: Scenario[Any]) -> Budget:
        budget = PRESETS[self.preset]
        if budget.processes and (self.precision or self.budget):  # They need an open count.
            budget = replace(PRESETS["quick"], timeout=budget.timeout)
        if self.precision:
            budget = budget.for_precision(self.precision / 100)
        if self.budget:
            budget = replace(
                budget, seconds=self.budget, seconds_are_given=True, share_for_minor_ratios=1
            )
        of_scenario = scenario.processes.get(self.preset)
        processes = self.processes
        if processes is None and budget.processes:
            processes = of_scenario or budget.processes
        return replace(
            budget,
            processes=processes,
            least_processes=max(of_scenario or budget.least_processes, 2),
            timeout=self.timeout or budget.timeout,
        )


def usable_cores() -> int:
    return min(usable_cpus(), psutil.cpu_count(logical=False) or 1)


def python_files(values: Sequence[str]) -> list[str]:
    """Return the files among values of the forms FILE.py and FILE.py:FACTORY."""
    named = [*values, *(value.rpartition(":")[0] for value in values)]
    return [file for file in named if file.endswith(".py")]


def validate_options(request: Request) -> None:
    if request.preset not in PRESETS:
        raise unknown("preset", request.preset, PRESETS)
    if request.device not in DEVICES:
        raise InputError(
            f"--device is cpu or cuda, not '{request.device}'; CUDA_VISIBLE_DEVICES picks the GPU"
        )
    for name in ("threads", "processes"):
        value = getattr(request, name)
        if value is not None and not isinstance(value, numbers.Integral):
            raise InputError(f"--{name} takes a whole number, not {value!r}")
    if request.threads is not None and request.threads < 1:
        raise InputError("--threads must be at least 1")
    for name in ("timeout", "precision", "budget"):
        value = getattr(request, name)
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise InputError(f"--{name} must be a number above 0, not {value!r}")
    for name in ("precision", "budget"):
        if request.processes and getattr(request, name):
            raise InputError(f"--processes fixes the count, so --{name} would have no effect")
    if request.processes is not None and request.processes < 2:
        raise InputError("--processes must be at least 2: intervals come from their spread")
