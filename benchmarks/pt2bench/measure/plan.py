"""What a run will measure, worked out and validated before any process starts."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import psutil

from pt2bench import cases
from pt2bench.cases import NamedCase
from pt2bench.environment.devices import DEVICES, Device
from pt2bench.environment.machine import usable_cpus
from pt2bench.errors import InputError, unknown
from pt2bench.registry import CORE, load_scenario
from pt2bench.results.rows import scrubbed
from pt2bench.scenario import Scenario, Variant, torchrun_world_size
from pt2bench.units import human_bytes


@dataclass(frozen=True)
class Effort:
    processes: int
    seconds: float
    """Of timing, for each variant in each process."""
    least_rounds: int
    timeout: float
    spare_seconds: float = 0.0
    """A case whose warm processes have taken less than this gets more, up to `MOST_PROCESSES`."""


PRESETS = {
    "smoke": Effort(processes=3, seconds=0.1, least_rounds=3, timeout=300),
    "quick": Effort(processes=3, seconds=0.5, least_rounds=4, timeout=600, spare_seconds=12),
    "full": Effort(processes=5, seconds=1.0, least_rounds=4, timeout=7200, spare_seconds=30),
}
MOST_PROCESSES = 9
WORKER_BYTES = 150 << 20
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

    @property
    def thread_count(self) -> int:
        cores = min(usable_cpus(), psutil.cpu_count(logical=False) or 1)
        sharing = int(os.environ["LOCAL_WORLD_SIZE"]) if torchrun_world_size() else 1
        return self.threads or max(1, cores // sharing)

    def stored(self) -> dict[str, Any]:
        return scrubbed(json.loads(json.dumps(asdict(self), default=str)))

    def effort(self, scenario: Scenario[Any]) -> Effort:
        usual = PRESETS[self.preset]
        return replace(
            usual,
            processes=self.processes or scenario.processes.get(self.preset, usual.processes),
            timeout=self.timeout or usual.timeout,
            spare_seconds=0.0 if self.processes else usual.spare_seconds,
        )


@dataclass(frozen=True)
class PlannedCase:
    source: str
    scenario: Scenario[Any]
    named: NamedCase
    variants: Sequence[Variant]
    effort: Effort

    @property
    def ranks(self) -> int | None:
        return getattr(self.named.case, "world_size", None)

    @property
    def backend(self) -> str:
        return getattr(self.named.case, "backend", "inductor")

    def row_name(self, variant: Variant) -> str:
        return f"{self.scenario.name}/{self.named.name}/{variant.name}"

    def needs(self, variant: Variant, device: Device) -> list[str]:
        return [*device.needs, *variant.needs, *[f"backend:{self.backend}"] * variant.compiled]


def make_plan(request: Request) -> list[PlannedCase]:
    _validate_options(request)
    scenarios = {source: load_scenario(source) for source in request.scenarios or _default(request)}
    if len({scenario.name for scenario in scenarios.values()}) < len(scenarios):
        raise InputError("two of these scenarios have the same name")
    flags = {name for scenario in scenarios.values() for name in cases.parameters(scenario)}
    for name in request.flags.keys() - flags:
        if name != "backend":
            raise unknown("flag", _flag(name), map(_flag, flags))
        warnings.warn("--backend has no effect: no case here has a `backend` field", stacklevel=1)
    variants = {name for scenario in scenarios.values() for name in scenario.variants}
    for name in set(request.variants) - variants:
        raise unknown("variant", name, variants)
    plan = []
    for source, scenario in scenarios.items():
        wanted = request.variants or scenario.variants
        chosen = [variant for variant in scenario.variants.values() if variant.name in wanted]
        for named in cases.expand(scenario, request.preset, request.flags) if chosen else ():
            if fitting := [variant for variant in chosen if variant.only_if(named.case)]:
                plan.append(PlannedCase(source, scenario, named, fitting, request.effort(scenario)))
    if not plan:
        raise InputError(f"no case has the variant {' or '.join(request.variants)}")
    plan = _narrowed(plan, request.cases)
    if request.shard:
        plan = plan[request.shard[0] - 1 :: request.shard[1]]
    for planned in plan:
        _refuse_if_too_big(planned, DEVICES[request.device])
        if planned.ranks and torchrun_world_size() not in (None, planned.ranks):
            raise InputError(
                f"torchrun started {torchrun_world_size()} ranks; leave out --world-size"
            )
    return plan


def _default(request: Request) -> list[str]:
    """The core scenarios; with flags, those that have them all."""
    fitting = [
        name
        for name in CORE
        if request.flags.keys() <= cases.parameters(load_scenario(name)).keys()
    ]
    return fitting or list(CORE)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _validate_options(request: Request) -> None:
    if request.preset not in PRESETS:
        raise unknown("preset", request.preset, PRESETS)
    if request.device not in DEVICES:
        raise InputError(
            f"--device is cpu or cuda, not '{request.device}'; CUDA_VISIBLE_DEVICES picks the GPU"
        )
    if request.threads is not None and request.threads < 1:
        raise InputError("--threads must be at least 1")
    if request.timeout is not None and not request.timeout > 0:
        raise InputError("--timeout must be above 0")
    if request.processes is not None and request.processes < 2:
        raise InputError("--processes must be at least 2: intervals come from their spread")


def _narrowed(plan: list[PlannedCase], names: Sequence[str]) -> list[PlannedCase]:
    def answers_to(planned: PlannedCase) -> set[str]:
        return {planned.named.name, planned.named.name.split()[0]}

    known = {name for planned in plan for name in answers_to(planned)}
    for name in set(names) - known:
        raise unknown("case", name, known)
    return [planned for planned in plan if not names or answers_to(planned) & set(names)]


def _refuse_if_too_big(planned: PlannedCase, device: Device) -> None:
    # Timed variants are alive together, so that their rounds can interleave.
    alive = sum(variant.timed and not variant.interpreted for variant in planned.variants)
    needed = planned.scenario.footprint_of(planned.named.case) * max(alive, 1)
    needed += WORKER_BYTES * alive * (planned.ranks or 0) * (not torchrun_world_size())
    if needed > (available := device.free_bytes()):
        raise InputError(
            f"{planned.scenario.name} '{planned.named.name}' needs about {human_bytes(needed)} for "
            f"{alive} variant(s) and {human_bytes(available)} is free; shrink the case or pick "
            "fewer with --variant"
        )
