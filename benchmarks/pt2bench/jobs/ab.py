"""Live comparison: every planned row on two sides."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pt2bench.environment.devices import DEVICES
from pt2bench.errors import InputError
from pt2bench.jobs.coverage import Coverage, coverage_of, not_listed
from pt2bench.jobs.paired_comparison import PairedComparison, Settings
from pt2bench.jobs.run import set_up
from pt2bench.measure.plan import PlannedCase, make_plan, skipped_if_too_big, too_big
from pt2bench.measure.references import References
from pt2bench.measure.request import Request
from pt2bench.measure.runner import Runner
from pt2bench.processes.sides import Side, SideSpec, open_side, require_own_code
from pt2bench.scenario import Variant
from pt2bench.verdicts.compare import Verdict
from pt2bench.verdicts.paired_criteria import Question


class ReadySide:
    """A side that is ready to run a plan. It keeps each case's right answers until told not to."""

    def __init__(self, side: Side, plan: Sequence[PlannedCase]) -> None:
        self.side = side
        self._references: dict[tuple[str, str], References] = {}
        set_up(side.pool, [self._own(planned) for planned in plan])

    def runner(self, planned: PlannedCase, variant: Variant) -> Runner:
        key = (planned.source, planned.named.name)
        if key not in self._references:
            self._references[key] = References(self.side.pool)
        return Runner(self._own(planned), variant, self._references[key])

    def forget(self) -> None:
        for references in self._references.values():
            references.close()
        self._references.clear()

    def _own(self, planned: PlannedCase) -> PlannedCase:
        named = replace(planned.named, case=self.side.case(planned.scenario, planned.named.case))
        return replace(planned, source=self.side.source(planned.source), named=named)


@contextlib.contextmanager
def open_ready_side(
    spec: SideSpec, request: Request, plan: Sequence[PlannedCase]
) -> Iterator[ReadySide]:
    with open_side(spec, request.device, request.thread_count) as side:
        with side.provenance.explaining_errors() if side.provenance else contextlib.nullcontext():
            ready = ReadySide(side, plan)
        try:
            yield ready
        finally:
            ready.forget()


def paired_plan(request: Request) -> list[PlannedCase]:
    """Plan the cases, marking as skipped those that do not fit in memory, unless none does."""
    device = DEVICES[request.device]
    plan = [skipped_if_too_big(case, device, paired=True) for case in make_plan(request, True)]
    if all(planned.skipped for planned in plan):
        raise too_big(plan[0])
    request.announce_threads()
    return plan


@dataclass(frozen=True)
class Comparison:
    verdicts: list[Verdict]
    versions: Sequence[dict[str, str]]
    """The base's, and then the head's."""


@dataclass(frozen=True)
class Progress:
    """How far a comparison has come."""

    base: Side
    head: Side
    verdicts: list[Verdict]
    rows_left: list[tuple[str, str, str]]
    """The scenario, case and variant of each."""


def run_ab(
    base: SideSpec,
    head: SideSpec,
    request: Request,
    plan: Sequence[PlannedCase],
    settings: Settings,
    list_rows: bool = False,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Comparison:
    """With `list_rows`, the rows that only one side has are reported too.

    `on_progress` is called before the first row, and after each.
    """
    with open_ready_side(base, request, plan) as old, open_ready_side(head, request, plan) as new:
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

        verdicts: list[Verdict] = []
        rows_left = _rows_of(plan)
        on_progress(Progress(old.side, new.side, left_out, rows_left))
        for found in compare_each_row(old, new, plan, settings, coverage):
            verdicts += found
            rows_left = rows_left[1:]
            on_progress(Progress(old.side, new.side, verdicts + left_out, rows_left))
        versions = [one.side.pool.stack.versions for one in (old, new)]
        return Comparison(verdicts + left_out, versions)


def _rows_of(plan: Sequence[PlannedCase]) -> list[tuple[str, str, str]]:
    rows = []
    for planned in plan:
        for variant in planned.variants:
            rows.append((planned.scenario.name, planned.named.name, variant.name))
    return rows


def compare_each_row(
    base: ReadySide,
    head: ReadySide,
    plan: Sequence[PlannedCase],
    settings: Settings,
    coverage: Mapping[str, Coverage],
) -> Iterator[list[Verdict]]:
    """Yield each row's verdicts. `coverage` is by the scenario's source, and may lack some."""
    settings = replace(settings, rows=max(settings.rows, len(_rows_of(plan))))
    for planned in plan:
        for variant in planned.variants:
            print(f"comparing {planned.row_name(variant)}", file=sys.stderr, flush=True)
            comparison = PairedComparison(
                base.runner(planned, variant), head.runner(planned, variant), settings
            )
            found = run_on_own_code(comparison, base, head)
            before, after = comparison.rows
            if planned.source in coverage and not before.ran:
                reason = coverage[planned.source].why_new(planned, variant.name)
                if reason:
                    found = [Verdict.redefined(after, reason, new=True)]
            yield found
        base.forget()
        head.forget()


def run_on_own_code(
    comparison: PairedComparison,
    base: ReadySide,
    head: ReadySide,
    questions: Mapping[str, Question] | None = None,
) -> list[Verdict]:
    """Run a row, and give its verdicts only if each side ran its own code."""
    try:
        verdicts = comparison.run(questions)
    except InputError:
        require_own_code(base.side, head.side)  # It names the cause of a failed import.
        raise
    require_own_code(base.side, head.side)
    return verdicts
