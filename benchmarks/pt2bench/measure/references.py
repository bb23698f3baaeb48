"""The streams and right answers of one case."""

import contextlib
import os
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
        self._shared: list[int] = []
        self._renewals = 0
        self._recorded: dict[Hashable, Message | Failure] = {}
        self.compared: dict[tuple[str, ...], str | None] = {}
        """By the places of two sides' answers, how they differ."""

    def __enter__(self) -> "References":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        while self._shared:
            os.close(self._shared.pop())

    def place(self, name: str) -> str:
        """Relative to the scratch folder, which is another on each machine."""
        return f"{self.folder.name}/{name}"

    def cache(self, name: str) -> str:
        return self.place(f"cache-{self._renewals}-{name}")

    def renew(self) -> None:
        """Empty the compile caches and the shared tables, which no worker may still be using."""
        self._renewals += 1
        for descriptor in self._shared:
            os.ftruncate(descriptor, 0)

    def stream(self, case: Any) -> str:
        if repr(case) not in self._streams:
            self._streams[repr(case)] = stream = self.place(f"stream-{len(self._streams)}")
            # For `data.shared`. In memory, because a disk would write it back during the timing.
            self._shared.append(descriptor := os.memfd_create("pt2bench"))
            link = self.pool.scratch / f"{stream}-shared-rank0"
            link.symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
        return self._streams[repr(case)]

    def answers(
        self, job: Message, reference: Hashable, spawn: Callable[[], Callee], **options: Any
    ) -> Message:
        key = (job["stream"], reference)
        if key not in self._recorded:
            file = self.place(f"answers-{len(self._recorded)}")
            try:
                with contextlib.closing(spawn()) as worker:
                    reply = worker.call("record_reference", job=job, answers=file, **options)
                self.pool.preload(reply.pop("libraries", ()))
                self._recorded[key] = {**reply, "file": file}
            except Failure as failure:
                cause = "" if failure.status == "unsupported" else "the reference failed: "
                self._recorded[key] = Failure(failure.status, cause + failure.reason)
        recorded = self._recorded[key]
        if isinstance(recorded, Failure):
            raise recorded
        return recorded
