"""The pytest plugin's hooks and fixture; see docs/pytest.md. The work is in pt2bench.pytest_plugin.

pytest imports this module in every session. It therefore stands outside the package, and imports
from it only once a session is known to use it.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pt2bench.pytest_plugin.worker_lock import WorkerLock

PLUGIN_NAME = "pt2bench-session"
# A test's own `compare` may hide ours, so this fixture is the sign that a test uses ours.
SIGN_OF_USE = "_pt2bench_session"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pt2bench").addoption(
        "--pt2bench-results",
        metavar="DIR",
        help="store the rows of the fixture `compare` in DIR, for `bench history` and the like",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(SessionHooks(config), PLUGIN_NAME)


@pytest.fixture
def _pt2bench_session(request: pytest.FixtureRequest) -> SessionHooks:
    hooks = request.config.pluginmanager.get_plugin(PLUGIN_NAME)
    assert isinstance(hooks, SessionHooks)
    return hooks


@pytest.fixture
def compare(request: pytest.FixtureRequest, _pt2bench_session: SessionHooks) -> Callable[..., Any]:
    """`pt2bench.compare`, named after the test, which fails if an entry is wrong or fails."""
    # A plugin that was loaded before this one may have a `compare` too, which must keep working.
    try:
        return request.getfixturevalue("compare")
    except pytest.FixtureLookupError as error:
        if error.argname != "compare":
            raise

    if _pt2bench_session.is_xdist_worker and not _pt2bench_session.test_runs_alone:
        pytest.fail(
            "other pytest-xdist workers would disturb this comparison. Name `compare` among the "
            "arguments of the test or of its fixtures, so that it runs alone, or run with -n 0",
            pytrace=False,
        )
    from pt2bench.pytest_plugin.fixture import CompareInTest

    return CompareInTest(request.node.nodeid, on_record=_pt2bench_session.unreported.append)


class SessionHooks:
    """Carries each comparison from its test to the end of the session.

    A comparison travels as JSON on its test's report, which pytest-xdist sends to the controller.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.is_xdist_worker = hasattr(config, "workerinput")
        self.worker_lock: WorkerLock | None = None
        self.test_runs_alone = False
        self.unreported: list[str] = []
        self.reported: list[str] = []
        self.summary: list[str] = []
        self.results: Path | None = None

    def pytest_sessionstart(self) -> None:
        given = self.config.getoption("pt2bench_results")
        if given is None or self.is_xdist_worker:
            return
        from pt2bench.errors import InputError
        from pt2bench.pytest_plugin.storing import require_writable

        if not given:
            raise pytest.UsageError("--pt2bench-results needs a folder")
        self.results = self.config.invocation_params.dir / Path(given).expanduser()
        try:
            require_writable(self.results)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # Every worker collects every test, so all of them make the same choice.
        if self.is_xdist_worker and any(_uses_compare(item) for item in session.items):
            from pt2bench.pytest_plugin.worker_lock import WorkerLock

            self.worker_lock = WorkerLock.of(self.config)

    # It comes first so that a wait for the lock does not count against pytest-timeout's limit.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if self.worker_lock is None:
            yield
            return
        self.test_runs_alone = _uses_compare(item)
        with self.worker_lock.held(alone=self.test_runs_alone):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        outcome = yield
        if self.unreported:
            outcome.get_result().pt2bench_records = list(self.unreported)
            self.unreported.clear()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reported += getattr(report, "pt2bench_records", [])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A test that was interrupted has no report.
        texts = self.reported + self.unreported
        if self.is_xdist_worker or not texts:
            return
        from pt2bench.errors import InputError
        from pt2bench.pytest_plugin.records import decoded
        from pt2bench.pytest_plugin.storing import store

        records = decoded(texts)
        for record in records:
            self.summary += [record.name, *record.summary]
        if self.config.pluginmanager.has_plugin("dsession"):
            self.summary.append("Each test that compares ran alone, while other workers waited.")
        if self.results is None:
            return
        try:
            self.summary += [f"Stored in {run.folder}" for run in store(records, self.results)]
        except InputError as error:
            self.summary.append(f"ERROR: {error}")
            if session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.summary:
            terminalreporter.section("pt2bench")
            terminalreporter.line("\n".join(self.summary))
        elif self.results is not None:
            terminalreporter.line("pt2bench: no comparison ran, so nothing was stored.")


def _uses_compare(item: pytest.Item) -> bool:
    return SIGN_OF_USE in getattr(item, "fixturenames", ())
