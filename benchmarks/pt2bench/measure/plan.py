"""What a run will measure, worked out and validated before any process starts."""

import warnings
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

from pt2bench import cases
from pt2bench.cases import NamedCase
from pt2bench.environment.devices import DEVICES, Device
from pt2bench.errors import InputError, unknown
from pt2bench.measure.budget import Budget
from pt2bench.measure.memory import lack_of_memory
from pt2bench.measure.request import Request, python_files, validate_options
from pt2bench.redaction import scrubbed
from pt2bench.registry import CORE, load_scenario
from pt2bench.scenario import Scenario, Variant, torchrun_world_size

FOR_ANY_SCENARIO = {"backend", "tolerance"}
SKIPPED = "skipped: it "


@dataclass(frozen=True)
class PlannedCase:
    source: str
    scenario: Scenario[Any]
    named: NamedCase
    variants: Sequence[Variant]
    budget: Budget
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
        """The user's own files, as far as they are known before any is imported."""
        values = [str(value) for value in astuple(self.named.case)]
        return python_files([self.source, *values])

    def row_name(self, variant: Variant) -> str:
        return f"{self.scenario.name}/{self.named.name}/{variant.name}"

    def needs(self, variant: Variant, device: Device) -> list[str]:
        needs = [*device.needs, *variant.needs]
        if variant.compiled:
            needs.append(f"backend:{self.backend}")
        return needs


def make_plan(request: Request, skipping: bool = False) -> list[PlannedCase]:
    """List the cases. One that does not fit in memory is refused, or with `skipping` marked."""
    validate_options(request)
    sources = request.scenarios or _default_scenarios(request)
    scenarios = {source: load_scenario(source) for source in sources}
    _require_known_names(request, list(scenarios.values()))
    plan = []
    for source, scenario in scenarios.items():
        plan += _cases_of(source, scenario, request)
    if not plan:
        raise InputError(f"no case has the variant {' or '.join(request.variants)}")
    plan = _narrowed(plan, scrubbed(request.cases))
    _require_all_to_act(request, plan)
    if request.shard:
        number, shards = request.shard
        plan = plan[number - 1 :: shards]
    plan = [skipped_if_too_big(planned, DEVICES[request.device]) for planned in plan]
    for planned in plan:
        if planned.skipped and not skipping:
            raise too_big(planned)
        if planned.ranks and torchrun_world_size() not in (None, planned.ranks):
            raise InputError(
                f"torchrun started {torchrun_world_size()} ranks; leave out --world-size"
            )
    return plan


def _require_known_names(request: Request, scenarios: Sequence[Scenario[Any]]) -> None:
    if len({scenario.name for scenario in scenarios}) < len(scenarios):
        raise InputError("two of these scenarios have the same name")
    flags = {name for scenario in scenarios for name in cases.parameters(scenario)}
    for name in request.flags:
        if name not in flags | FOR_ANY_SCENARIO:
            raise unknown("flag", _flag(name), map(_flag, flags))
    variants = {name for scenario in scenarios for name in scenario.variants}
    for name in request.variants:
        if name not in variants:
            raise unknown("variant", name, variants)


def _cases_of(source: str, scenario: Scenario[Any], request: Request) -> list[PlannedCase]:
    wanted = request.variants or scenario.variants
    chosen = [variant for variant in scenario.variants.values() if variant.name in wanted]
    if not chosen:
        return []
    plan = []
    for named in cases.expand(scenario, request.preset, request.flags):
        fitting = [variant for variant in chosen if variant.only_if(named.case)]
        if fitting:
            planned = PlannedCase(source, scenario, named, fitting, request.budget_for(scenario))
            plan += _at_each_tolerance(planned, request.flags.get("tolerance"))
    return plan


def _at_each_tolerance(planned: PlannedCase, given: Any) -> list[PlannedCase]:
    """A row checked at another tolerance is another row, so its name and parameters say so."""
    named = planned.named
    if given is None or "tolerance" in named.params:
        return [planned]
    plan = []
    for tolerance in cases.Parameter("tolerance", float, False, None, minimum=0).sweep(given):
        name = f"{named.name} tolerance={tolerance}"
        renamed = NamedCase(name, named.case, named.params | {"tolerance": tolerance})
        plan.append(replace(planned, named=renamed, tolerance=tolerance))
    return plan


def _default_scenarios(request: Request) -> list[str]:
    """Return the core scenarios, unless the flags give a file or belong to just one of them."""
    given = request.flags.keys() - FOR_ANY_SCENARIO
    known = {name: cases.parameters(load_scenario(name)) for name in CORE}
    fitting = [name for name in CORE if given <= known[name].keys()]
    if any(known[name][flag].is_always_a_file for name in fitting for flag in given):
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


def _narrowed(plan: list[PlannedCase], names: Sequence[str]) -> list[PlannedCase]:
    def answers_to(planned: PlannedCase) -> set[str]:
        return {planned.named.name, planned.named.name.split()[0]}

    known = {name for planned in plan for name in answers_to(planned)}
    for name in set(names) - known:
        raise unknown("case", name, known)
    return [planned for planned in plan if not names or answers_to(planned) & set(names)]


def skipped_if_too_big(planned: PlannedCase, device: Device, paired: bool = False) -> PlannedCase:
    lack = lack_of_memory(
        planned.scenario, planned.named.case, planned.variants, planned.ranks, device, paired
    )
    return replace(planned, skipped=SKIPPED + lack if lack else None)


def too_big(planned: PlannedCase) -> InputError:
    lack = (planned.skipped or "").removeprefix(SKIPPED)
    return InputError(
        f"{planned.scenario.name} '{planned.named.name}' {lack}; shrink the case or pick fewer "
        "with --variant"
    )
