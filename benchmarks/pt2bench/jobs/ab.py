"""Live comparison: every planned row on two sides."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pt2bench.environment.devices import DEVICES
from pt2bench.errors import InputError
from pt2bench.jobs.coverage import Coverage, coverage_of, not_listed
from pt2bench.jobs.duel import Duel, Enough, Terms
from pt2bench.jobs.run import set_up
from pt2bench.measure.arm import Arm
from pt2bench.measure.held_arm import arm_for
from pt2bench.measure.plan import PlannedCase, Request, make_plan, skipped_if_too_big, too_big
from pt2bench.measure.references import References
from pt2bench.processes.sides import Side, SideSpec, open_side, require_own_code
from pt2bench.scenario import Variant
from pt2bench.verdicts.compare import Verdict


class Contender:
    """A side that is ready to run a plan. It keeps each case's right answers until told not to."""

    def __init__(self, side: Side, plan: Sequence[PlannedCase]) -> None:
        self.side = side
        self._references: dict[tuple[str, str], References] = {}
        set_up(side.pool, [self._own(planned) for planned in plan])

    def arm(self, planned: PlannedCase, variant: Variant) -> Arm:
        if (key := (planned.source, planned.named.name)) not in self._references:
            self._references[key] = References(self.side.pool)
        return arm_for(self._own(planned), variant, self._references[key])

    def forget(self) -> None:
        while self._references:
            self._references.popitem()[1].__exit__()

    def _own(self, planned: PlannedCase) -> PlannedCase:
        named = replace(planned.named, case=self.side.case(planned.scenario, planned.named.case))
        return replace(planned, source=self.side.source(planned.source), named=named)


@contextlib.contextmanager
def open_contender(
    spec: SideSpec, request: Request, plan: Sequence[PlannedCase]
) -> Iterator[Contender]:
    with open_side(spec, request.device, request.thread_count) as side:
        with side.provenance.explaining_errors() if side.provenance else contextlib.nullcontext():
            contender = Contender(side, plan)
        try:
            yield contender
        finally:
            contender.forget()


def paired_plan(request: Request) -> list[PlannedCase]:
    """Cases that do not fit in memory are marked as skipped, unless none does."""
    device = DEVICES[request.device]
    plan = [skipped_if_too_big(case, device, paired=True) for case in make_plan(request, True)]
    if all(planned.skipped for planned in plan):
        raise too_big(plan[0])
    return plan


@dataclass(frozen=True)
class Comparison:
    verdicts: list[Verdict]
    versions: Sequence[dict[str, str]]
    """Of base and of head."""


def run_ab(
    base: SideSpec,
    head: SideSpec,
    request: Request,
    plan: Sequence[PlannedCase],
    terms: Terms,
    list_rows: bool = False,
) -> Comparison:
    """With `list_rows`, the rows that only one side has are reported too."""
    with open_contender(base, request, plan) as old, open_contender(head, request, plan) as new:
        coverage: dict[str, Coverage] = {}
        left_out = []
        one_of_each = {planned.source: planned for planned in plan} if list_rows else {}
        for source, planned in one_of_each.items():
            try:
                coverage[source] = coverage_of(planned, request, old.side, new.side)
                left_out += coverage[source].rows_left_out(request)
            except InputError as error:
                left_out.append(not_listed(planned, error))
            require_own_code(old.side, new.side)
        verdicts = compare_sides(old, new, plan, terms, coverage) + left_out
        return Comparison(verdicts, [one.side.pool.facts["versions"] for one in (old, new)])


def compare_sides(
    base: Contender,
    head: Contender,
    plan: Sequence[PlannedCase],
    terms: Terms,
    coverage: Mapping[str, Coverage],
) -> list[Verdict]:
    """`coverage` is by the scenario's source, and may lack some."""
    terms = replace(terms, rows=max(terms.rows, sum(len(planned.variants) for planned in plan)))
    verdicts = []
    for planned in plan:
        for variant in planned.variants:
            print(f"comparing {planned.row_name(variant)}", file=sys.stderr, flush=True)
            duel = Duel(base.arm(planned, variant), head.arm(planned, variant), terms)
            found = run_on_own_code(duel, base, head)
            before, after = duel.rows
            if planned.source in coverage and not before.ran:
                reason = coverage[planned.source].why_new(planned, variant.name)
                if reason:
                    found = [Verdict.redefined(after, reason, new=True)]
            verdicts += found
        base.forget()
        head.forget()
    return verdicts


def run_on_own_code(
    duel: Duel, base: Contender, head: Contender, enough: dict[str, Enough] | None = None
) -> list[Verdict]:
    """Run a row, and give its verdicts only if each side ran its own code."""
    try:
        verdicts = duel.run(enough)
    except InputError:
        require_own_code(base.side, head.side)  # It names the cause of a failed import.
        raise
    require_own_code(base.side, head.side)
    return verdicts
