"""The value of the fixture `compare`."""

import tempfile
from collections.abc import Callable, Collection, Mapping
from typing import Any

import pt2bench
from pt2bench.errors import InputError, shortened, unknown
from pt2bench.pytest_plugin.records import Record
from pt2bench.report.brevity import INDENT
from pt2bench.report.claims import what_happened
from pt2bench.report.comparison import Comparison
from pt2bench.report.text import wrapped
from pt2bench.results.rows import Status
from pt2bench.results.samples import read_samples
from pt2bench.results.store import SAMPLES

MOST_CHARACTERS_OF_A_CAUSE = 180


class CompareInTest:
    """`pt2bench.compare` for one test. `on_record` gets each comparison as an encoded `Record`."""

    def __init__(self, test_id: str, on_record: Callable[[str], None]) -> None:
        self._test_id = test_id
        self._on_record = on_record
        self._names: set[str] = set()
        self._unnamed_calls = 0

    def __repr__(self) -> str:
        return "<pt2bench's compare>"

    def __call__(
        self,
        entries: Mapping[str, Any],
        *arguments: Any,
        name: str | None = None,
        results: Any = None,
        may_fail: str | Collection[str] = (),
        **options: Any,
    ) -> Comparison:
        """Compare the entries, and raise AssertionError if one is wrong, fails or times out.

        `name` is added to the test's name. `may_fail` names entries that need not succeed.
        """
        __tracebackhide__ = True  # pytest then points at the test's line.
        excused = [may_fail] if isinstance(may_fail, str) else list(may_fail)
        for entry in excused:
            if entry not in entries:
                raise unknown("entry in may_fail", str(entry), map(str, entries))
        if options.get("profile") and results is None:
            raise InputError("profile=True stores its traces with a run, so it needs results=")
        full_name = self._new_name(name)

        # The samples are kept only in a run's folder, so there must be one to read them from.
        with tempfile.TemporaryDirectory(prefix="pt2bench-") as scratch:
            folder = scratch if results is None else results
            result = pt2bench.compare(
                entries, *arguments, name=full_name, results=folder, **options
            )
            record = _record_of(result, full_name, is_stored=results is not None)
        self._on_record(record.encoded())

        failed = [row for row in result.run.rows if row.is_finding and row.variant not in excused]
        if failed:
            causes = "; ".join(what_happened(row) for row in failed)
            raise AssertionError(f"{causes}\n\n{result}")
        return result

    def _new_name(self, given: str | None) -> str:
        if given is not None:
            name = f"{self._test_id} {given}"
        else:
            self._unnamed_calls += 1
            name = self._test_id
            if self._unnamed_calls > 1:
                name += f" #{self._unnamed_calls}"
        if name in self._names:
            raise InputError(f"two comparisons would be named '{name}'; give each its own name=")
        self._names.add(name)
        return name


def _record_of(result: Comparison, name: str, is_stored: bool) -> Record:
    run = result.run
    summary = [result.sentence]
    for row in run.rows:
        if row.status != Status.OK:
            summary.append(shortened(what_happened(row), MOST_CHARACTERS_OF_A_CAUSE))
    if is_stored:
        summary.append(f"Stored in {run.folder}")
    return Record(
        name=name,
        summary=[wrapped(line, INDENT) for line in summary],
        manifest=run.manifest,
        rows=run.rows,
        samples=read_samples(run.folder / SAMPLES),
        wall_s=run.wall_s or {},
        is_stored=is_stored,
    )
