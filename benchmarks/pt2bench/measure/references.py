"""The streams and right answers of one case."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from pt2bench.processes.handles import Callee, Failure
from pt2bench.processes.pool import WorkerPool
from pt2bench.processes.wire import Message


class References:
    """Worked out once, and shared by the arms that agree on them."""

    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool
        self.folder = Path(tempfile.mkdtemp(dir=pool.scratch))
        self._streams: dict[str, str] = {}
        self._recorded: dict[Hashable, Message | Failure] = {}

    def __enter__(self) -> "References":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def place(self, name: str) -> str:
        """Relative to the scratch folder, which is another on each machine."""
        return f"{self.folder.name}/{name}"

    def stream(self, case: Any) -> str:
        return self._streams.setdefault(repr(case), self.place(f"stream-{len(self._streams)}"))

    def answers(self, job: Message, reference: Hashable, spawn: Callable[[], Callee]) -> Message:
        key = (job["stream"], reference)
        if key not in self._recorded:
            file = self.place(f"answers-{len(self._recorded)}")
            try:
                with contextlib.closing(spawn()) as worker:
                    reply = worker.call("record_reference", job=job, answers=file)
                self._recorded[key] = {**reply, "file": file}
            except Failure as failure:
                cause = "" if failure.status == "unsupported" else "the reference failed: "
                self._recorded[key] = Failure(failure.status, cause + failure.reason)
        recorded = self._recorded[key]
        if isinstance(recorded, Failure):
            raise recorded
        return recorded
