"""Keeps the record of one `bench ab`, and stores it after each row."""

import warnings
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from pt2bench.environment import checkout
from pt2bench.environment.hardware import describe_hardware, hardware_key
from pt2bench.jobs.ab import Progress
from pt2bench.measure.request import Request
from pt2bench.processes.sides import Side
from pt2bench.redaction import redacted, scrubbed
from pt2bench.verdicts.compare import ROW, Change, Verdict
from pt2bench.verdicts.comparison_store import (
    Code,
    StoredComparison,
    StoredSettings,
    StoredSide,
    new_id,
    require_writable,
    write_comparison,
)

NOT_REACHED = "not compared: the comparison was cut short"
# These may hold the user's text, or a number that JSON lacks.
KEYS_TO_SCRUB = ("case", "reason", "base", "head", "ratio", "ratio_low", "ratio_high")


class Record:
    comparison: StoredComparison
    """The rows so far. The first update sets it."""

    def __init__(
        self,
        base_name: str,
        head_name: str | None,
        request: Request,
        settings: StoredSettings,
        results: Path | None,
    ) -> None:
        """With no `results`, nothing is stored."""
        if results:
            require_writable(results)
        self.base_name = base_name
        self.head_name = head_name
        self.request = request
        self.settings = settings
        self.results = results
        self.file: Path | None = None
        """Where the rows so far are stored."""
        self._began = False

    def update(self, progress: Progress) -> None:
        """Take in the state of the comparison. The first has no row yet, so it is not stored."""
        if not self._began:
            self.comparison = self._without_verdicts(progress.base, progress.head)
            self._began = True
            return
        verdicts = [_scrubbed_verdict(verdict) for verdict in progress.verdicts]
        for row in progress.rows_left:
            verdicts.append(Verdict(*row, ROW, Change.INCONCLUSIVE, reason=NOT_REACHED))
        self.comparison = replace(
            self.comparison,
            base=self._with_later_edits(self.comparison.base, progress.base),
            head=self._with_later_edits(self.comparison.head, progress.head),
            verdicts=verdicts,
            finished=not progress.rows_left,
        )
        if self.results:
            self._store(self.results)

    def _store(self, results: Path) -> None:
        try:
            self.file = write_comparison(self.comparison, results)
        except OSError as error:
            # The verdicts took long to earn, and can still be printed.
            self.file = None
            warnings.warn(f"cannot store results in {results}: {error.strerror}", stacklevel=1)

    def _without_verdicts(self, base: Side, head: Side) -> StoredComparison:
        created = datetime.now(UTC)
        hardware = describe_hardware(head.pool.stack.gpu)
        return StoredComparison(
            id=new_id(created),
            created=created.isoformat(timespec="microseconds"),
            finished=False,
            base=self._describe(base, self.base_name),
            head=self._describe(head, self.head_name),
            hardware=hardware,
            hardware_key=hardware_key(hardware),
            device=self.request.device,
            threads=self.request.thread_count,
            timer=head.pool.device.timer,
            settings=StoredSettings(**scrubbed(vars(self.settings))),
            request=self.request.stored(),
            verdicts=[],
        )

    def _with_later_edits(self, earlier: StoredSide, side: Side) -> StoredSide:
        """Mark a side that has been edited since it was described, or has run untracked code."""
        now = self._describe(side, earlier.name)
        edited = earlier.dirty or now.dirty or now.commit != earlier.commit
        return replace(earlier, dirty=edited)

    def _describe(self, side: Side, name: str | None) -> StoredSide:
        spec = side.spec
        commit = spec.commit
        dirty = False
        if commit:
            code = Code.COMMIT
        else:
            code = Code.FOLDER if spec.folder else Code.WORKING_TREE
            repository = checkout.Repository.at(spec.folder or side.tree.origin)
            if repository:
                commit = repository.commit_of("HEAD")
                edited = _has_edits(repository, self.results)
                dirty = edited or _ran_untracked_code(side, repository)
        return StoredSide(
            name=scrubbed(name),
            code=code,
            commit=commit,
            dirty=dirty,
            python=_interpreter_name(spec.python),
            versions=side.pool.stack.versions,
        )


def _has_edits(repository: checkout.Repository, results: Path | None) -> bool:
    """Return whether a tracked file, other than stored results, differs from the commit."""
    paths = ["."]
    if results and repository.tree in results.resolve().parents:
        paths.append(f":(exclude,literal){results.resolve().relative_to(repository.tree)}")
    return bool(repository.run("status", "--porcelain", "--untracked-files=no", "--", *paths))


def _ran_untracked_code(side: Side, repository: checkout.Repository) -> bool:
    """Return whether the side ran a file that nobody has added to git."""
    tree = side.tree
    ran = set()
    for file in map(Path, side.pool.sources):
        for root in (tree.root, tree.origin):
            if file.is_relative_to(root):
                ran.add(file.relative_to(root))
                break
    return not ran.isdisjoint(checkout.untracked_files(repository.tree))


def _interpreter_name(python: str) -> str:
    """Return the interpreter's file name, led by its environment's folder if it is in one."""
    environment = Path(python).parent.parent
    is_environment = (environment / "pyvenv.cfg").is_file() or (environment / "conda-meta").is_dir()
    parts = Path(redacted(python)).parts
    return "/".join(parts[-3:]) if is_environment else parts[-1]


def _scrubbed_verdict(verdict: Verdict) -> Verdict:
    return replace(verdict, **scrubbed({key: getattr(verdict, key) for key in KEYS_TO_SCRUB}))
