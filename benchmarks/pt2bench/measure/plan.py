"""What a run will measure, worked out and validated before any process starts."""

import json
import numbers
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from pt2bench import cases
from pt2bench.cases import NamedCase
from pt2bench.environment.devices import DEVICES, Device
from pt2bench.environment.machine import usable_cpus
from pt2bench.errors import InputError, unknown
from pt2bench.measure.memory import lack_of_memory
from pt2bench.redaction import redacted, scrubbed
from pt2bench.registry import CORE, load_scenario
from pt2bench.scenario import Scenario, Variant, torchrun_world_size


@dataclass(frozen=True)
class Effort:
    timeout: float
    processes: int | None = None
    """A fixed count. Without one, a case runs until its precision or its budget."""
    precision: float = 0.02
    budget: float = 22.0
    lesser: float = 0.3
    """The share of the budget that may go to ratios that are far from 1, or not in the table."""
    least_processes: int = 3
    least_timing: float = 0.1
    """Seconds, for each arm in each generation."""
    least_timing_for_all: float = 0.6
    """With few arms, a process would otherwise cost more than its few noisy slices are worth."""
    most_timing: float = 2.0
    """Seconds for all arms, beyond which a costly generation earns no more timing."""
    budget_is_given: bool = False

    def paced(self, cold_seconds: float) -> "Effort":
        """A slow machine or a large model needs longer for the same answer."""
        pace = max(cold_seconds / USUAL_COLD_SECONDS, 1)
        budget = self.budget if self.budget_is_given else min(pace * self.budget, MOST_BUDGET)
        return replace(self, budget=budget, most_timing=pace * self.most_timing)


PRESETS = {
    "smoke": Effort(
        timeout=300, processes=3, least_timing=0.05, least_timing_for_all=0, most_timing=0
    ),
    "quick": Effort(timeout=600),
    "full": Effort(timeout=7200, budget=120, least_timing=0.3, most_timing=6),
}
USUAL_COLD_SECONDS = 30
MOST_BUDGET = 1800.0
PATIENCE = 4  # For a --precision that comes without a --budget.
FOR_ANY_SCENARIO = {"backend", "tolerance"}
SKIPPED = "skipped: it "
BUDGET_SECONDS = 180.0  # Of process pairs, for each row of a live comparison.


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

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

    @property
    def thread_count(self) -> int:
        cores = min(usable_cpus(), psutil.cpu_count(logical=False) or 1)
        sharing = int(os.environ["LOCAL_WORLD_SIZE"]) if torchrun_world_size() else 1
        return self.threads or max(1, cores // sharing)

    @property
    def code_files(self) -> list[Path]:
        """The Python files that it names: scenarios, models and plans."""
        values = list(self.scenarios)
        for _, given in sorted(self.flags.items()):
            values += map(str, given if isinstance(given, list) else [given])
        return [Path(file).resolve() for file in _python_files(values) if Path(file).is_file()]

    def stored(self) -> dict[str, Any]:
        return scrubbed(json.loads(json.dumps(asdict(self), default=str)))

    def shown(self) -> dict[str, Any]:
        """Return it as a report may quote it, in a command that finds its files from here."""

        def from_here(value: Any) -> Any:
            return value.removeprefix(f"{Path.cwd()}/") if isinstance(value, str) else value

        scenarios = [from_here(source) for source in self.scenarios]
        flags = {name: from_here(value) for name, value in self.flags.items()}
        return redacted(asdict(replace(self, scenarios=scenarios, flags=flags)))

    def effort(self, scenario: Scenario[Any]) -> Effort:
        usual = PRESETS[self.preset]
        own = scenario.processes.get(self.preset)
        if usual.processes and (self.precision or self.budget):
            usual = replace(PRESETS["quick"], timeout=usual.timeout)
        if self.precision:  # An interval narrows with the square root of the time.
            enough = PATIENCE * usual.budget * (100 * usual.precision / self.precision) ** 2
            budget = min(max(enough, usual.budget), MOST_BUDGET)
            usual = replace(usual, precision=self.precision / 100, budget=budget, lesser=1)
        if self.budget:
            usual = replace(usual, budget=self.budget, lesser=1, budget_is_given=True)
        return replace(
            usual,
            processes=self.processes or (usual.processes and (own or usual.processes)),
            least_processes=max(own or usual.least_processes, 2),
            timeout=self.timeout or usual.timeout,
        )


@dataclass(frozen=True)
class PlannedCase:
    source: str
    scenario: Scenario[Any]
    named: NamedCase
    variants: Sequence[Variant]
    effort: Effort
    tolerance: float | None = None
    """From `--tolerance`, for a scenario whose case has no such field."""
    skipped: str | None = None
    """Why each of its rows is `unsupported` without being tried."""

    @property
    def ranks(self) -> int | None:
        return getattr(self.named.case, "world_size", None)

    @property
    def backend(self) -> str:
        return getattr(self.named.case, "backend", "inductor")

    @property
    def code_files(self) -> list[str]:
        """The user's own, as far as they are known before any is imported."""
        values = [str(value) for value in astuple(self.named.case)]
        return _python_files([self.source, *values])

    def row_name(self, variant: Variant) -> str:
        return f"{self.scenario.name}/{self.named.name}/{variant.name}"

    def needs(self, variant: Variant, device: Device) -> list[str]:
        return [*device.needs, *variant.needs, *[f"backend:{self.backend}"] * variant.compiled]


def _python_files(values: Sequence[str]) -> list[str]:
    """Return the files among values of the forms FILE.py and FILE.py:FACTORY."""
    named = [*values, *(value.rpartition(":")[0] for value in values)]
    return [file for file in named if file.endswith(".py")]


def make_plan(request: Request, skipping: bool = False) -> list[PlannedCase]:
    """A case that does not fit in memory is refused, or with `skipping` is marked."""
    _validate_options(request)
    scenarios = {source: load_scenario(source) for source in request.scenarios or _default(request)}
    if len({scenario.name for scenario in scenarios.values()}) < len(scenarios):
        raise InputError("two of these scenarios have the same name")
    flags = {name for scenario in scenarios.values() for name in cases.parameters(scenario)}
    for name in request.flags.keys() - flags - FOR_ANY_SCENARIO:
        raise unknown("flag", _flag(name), map(_flag, flags))
    variants = {name for scenario in scenarios.values() for name in scenario.variants}
    for name in set(request.variants) - variants:
        raise unknown("variant", name, variants)
    plan = []
    for source, scenario in scenarios.items():
        wanted = request.variants or scenario.variants
        chosen = [variant for variant in scenario.variants.values() if variant.name in wanted]
        for named in cases.expand(scenario, request.preset, request.flags) if chosen else ():
            if fitting := [variant for variant in chosen if variant.only_if(named.case)]:
                planned = PlannedCase(source, scenario, named, fitting, request.effort(scenario))
                plan += _at_each_tolerance(planned, request.flags.get("tolerance"))
    if not plan:
        raise InputError(f"no case has the variant {' or '.join(request.variants)}")
    plan = _narrowed(plan, scrubbed(request.cases))
    _require_all_to_act(request, plan)
    if request.shard:
        plan = plan[request.shard[0] - 1 :: request.shard[1]]
    plan = [skipped_if_too_big(planned, DEVICES[request.device]) for planned in plan]
    for planned in plan:
        if planned.skipped and not skipping:
            raise too_big(planned)
        if planned.ranks and torchrun_world_size() not in (None, planned.ranks):
            raise InputError(
                f"torchrun started {torchrun_world_size()} ranks; leave out --world-size"
            )
    return plan


def _at_each_tolerance(planned: PlannedCase, given: Any) -> list[PlannedCase]:
    """A row checked at another tolerance is another row, so its name and parameters say so."""
    named = planned.named
    if given is None or "tolerance" in named.params:
        return [planned]
    return [
        replace(
            planned,
            tolerance=value,
            named=NamedCase(
                f"{named.name} tolerance={value}", named.case, named.params | {"tolerance": value}
            ),
        )
        for value in cases.Parameter("tolerance", float, False, None, minimum=0).sweep(given)
    ]


def _default(request: Request) -> list[str]:
    """Return the core scenarios, unless the flags give a file or belong to just one of them."""
    given = request.flags.keys() - FOR_ANY_SCENARIO
    known = {name: cases.parameters(load_scenario(name)) for name in CORE}
    fitting = [name for name in CORE if given <= known[name].keys()]
    if any(known[name][flag].file for name in fitting for flag in given):
        return fitting
    if len(fitting) != 1:
        return list(CORE)
    flags = " with ".join(sorted(map(_flag, given)))
    warnings.warn(f"measuring only {fitting[0]}: no other core scenario has {flags}", stacklevel=1)
    return fitting


def _require_all_to_act(request: Request, plan: Sequence[PlannedCase]) -> None:
    """Refuse a flag or a variant that none of the chosen cases has."""
    scenarios = {planned.source: planned.scenario for planned in plan}
    names = ", ".join(scenario.name for scenario in scenarios.values())
    fields = {name for scenario in scenarios.values() for name in cases.parameters(scenario)}
    for name in sorted(request.flags.keys() - fields - {"tolerance"}):
        raise InputError(f"{_flag(name)} would have no effect: {names} has no field '{name}'")
    variants = {variant.name for planned in plan for variant in planned.variants}
    for name in sorted(set(request.variants) - variants):
        raise InputError(f"none of the chosen cases has the variant {name}")
    for source in request.scenarios:
        if source not in scenarios:
            warnings.warn(f"{source} has none of the chosen variants and cases", stacklevel=1)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _validate_options(request: Request) -> None:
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


def _narrowed(plan: list[PlannedCase], names: Sequence[str]) -> list[PlannedCase]:
    def answers_to(planned: PlannedCase) -> set[str]:
        return {planned.named.name, planned.named.name.split()[0]}

    known = {name for planned in plan for name in answers_to(planned)}
    for name in set(names) - known:
        raise unknown("case", name, known)
    return [planned for planned in plan if not names or answers_to(planned) & set(names)]


def skipped_if_too_big(planned: PlannedCase, device: Device, paired: bool = False) -> PlannedCase:
    case, variants = planned.named.case, planned.variants
    lack = lack_of_memory(planned.scenario, case, variants, planned.ranks, device, paired)
    return replace(planned, skipped=lack and SKIPPED + lack)


def too_big(planned: PlannedCase) -> InputError:
    lack = (planned.skipped or "").removeprefix(SKIPPED)
    return InputError(
        f"{planned.scenario.name} '{planned.named.name}' {lack}; shrink the case or pick fewer "
        "with --variant"
    )
