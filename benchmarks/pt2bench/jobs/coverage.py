"""Which rows each side of `bench ab` has, so that a new or a removed one is known as such."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pt2bench.cases import parameters
from pt2bench.errors import InputError
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.request import Request
from pt2bench.processes.row_listing import Listing, list_rows, list_rows_elsewhere
from pt2bench.processes.sides import Side
from pt2bench.redaction import scrubbed
from pt2bench.verdicts.compare import NEW, ROW, VANISHED, Change, Verdict


@dataclass(frozen=True)
class Coverage:
    """One scenario's rows. They are all listed under the flags that the base knows."""

    base: Listing
    head: Listing
    planned: Listing
    """The working tree's, which are the ones that are run."""
    base_lacks_a_flag: bool

    def why_new(self, planned: PlannedCase, variant: str) -> str | None:
        """Say why the base need not be able to run this row."""
        if self.head.version > self.base.version:
            return f"not compared: scenario version {self.base.version} → {self.head.version}"
        case = planned.named.name
        if planned.tolerance is not None:  # The plan adds this to the scenario's own name.
            case = case.removesuffix(f" tolerance={planned.tolerance}")
        if self.base_lacks_a_flag or not self.base.has(case, variant):
            return NEW
        return None

    def rows_left_out(self, request: Request) -> list[Verdict]:
        """Report the rows that the head removed, and those that it has but that were not run."""
        verdicts = []
        renamed = self.base.scenario != self.head.scenario
        for case, variant in _asked_for(self.base, request):
            if renamed or not self.head.has(case, variant):
                raised = self.head.version > self.base.version
                verdicts.append(_left_out(self.base, case, variant, VANISHED, redefined=raised))
        for case, variant in _asked_for(self.head, request):
            if not self.planned.has(case, variant):
                reason = "not run: the working tree's scenario, which gives the rows, lacks it"
                verdicts.append(_left_out(self.head, case, variant, reason, redefined=False))
        return verdicts


def coverage_of(planned: PlannedCase, request: Request, base: Side, head: Side) -> Coverage:
    known = parameters(planned.scenario)
    flags = {name: value for name, value in request.flags.items() if name in known}
    of_base = _listing(base, planned, request, flags)
    shared = {name: value for name, value in flags.items() if name in of_base.fields}
    return Coverage(
        base=of_base,
        head=_listing(head, planned, request, shared),
        planned=list_rows(planned.source, request.preset, shared),
        base_lacks_a_flag=shared != flags,
    )


def not_listed(planned: PlannedCase, error: InputError) -> Verdict:
    reason = scrubbed(f"a side's rows could not be listed, so one may be missing: {error}")
    return Verdict(planned.scenario.name, "*", "*", ROW, Change.INCONCLUSIVE, reason=reason)


def _listing(
    side: Side, planned: PlannedCase, request: Request, flags: Mapping[str, Any]
) -> Listing:
    is_built_in = not planned.source.endswith(".py")
    if is_built_in or (side.spec.is_working_tree and not side.spec.build):
        return list_rows(planned.source, request.preset, flags)
    known = parameters(planned.scenario)
    own = dict(flags)
    for name, value in flags.items():
        if known[name].names_a_file(value):
            own[name] = side.file(value)
    arguments = {"source": side.source(planned.source), "preset": request.preset, "flags": own}
    timeout = planned.budget.timeout
    return list_rows_elsewhere(
        side.spec.python, arguments, side.tree.cwd, side.environment, timeout
    )


def _asked_for(listing: Listing, request: Request) -> list[tuple[str, str]]:
    return [
        (case, variant)
        for case, variants in listing.variants.items()
        if _is_chosen([case, case.split()[0]], request.cases)
        for variant in variants
        if _is_chosen([variant], request.variants)
    ]


def _is_chosen(names: Sequence[str], chosen: Sequence[str]) -> bool:
    return not chosen or any(name in chosen for name in names)


def _left_out(listing: Listing, case: str, variant: str, reason: str, redefined: bool) -> Verdict:
    row = (listing.scenario, scrubbed(case), variant)
    return Verdict(*row, ROW, Change.INCONCLUSIVE, reason=reason, new=redefined)
