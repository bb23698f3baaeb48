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

GUARDS_SINCE_WIRE = 6
DISAGREES = "the reference disagrees with itself, so no variant can be checked"
Spawn = Callable[[], Callee]


class References:
    """Worked out once, and shared by the arms that agree on them."""

    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool
        self.folder = Path(tempfile.mkdtemp(dir=pool.scratch))
        self._streams: dict[str, str] = {}
        self._shared: list[int] = []
        self._renewals = 0
        self._recorded: dict[Hashable, Message | Failure] = {}
        self._made: set[str] = set()
        self._requests: dict[str, Message] = {}
        """By the place of a reference's answers, the request that recorded them."""
        self._disagreements: dict[str, str | None] = {}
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

    def answers(self, job: Message, reference: Hashable, spawn: Spawn, **options: Any) -> Message:
        key = (job["stream"], reference)
        if key not in self._recorded:
            file = self.place(f"answers-{len(self._recorded)}")
            self._requests[file] = {"job": job, "answers": file, **options}
            self._recorded[key] = self._record(file, spawn)
        recorded = self._recorded[key]
        if isinstance(recorded, Failure):
            raise recorded
        return recorded

    def disagreement(self, file: str, spawn: Spawn) -> Failure | None:
        """Before a variant is blamed, see whether the reference passes its own check."""
        if self.pool.wire_version < GUARDS_SINCE_WIRE:
            return None
        if file not in self._disagreements:
            try:
                found = _ask(spawn, "check_reference", self._requests[file])["disagreement"]
            except Failure as failure:
                found = failure.reason
            self._disagreements[file] = found
        found = self._disagreements[file]
        return _disagreeing(found) if found else None

    def _record(self, file: str, spawn: Spawn) -> Message | Failure:
        request = self._requests[file]
        try:
            self._make_stream(request["job"], spawn)
            reply = _ask(spawn, "record_reference", request)
            self.pool.preload(reply.pop("libraries", ()))
            for number in range(reply.pop("probes_left", 0)):
                probed = _ask(spawn, "probe_rounding", request | {"number": number})
                if probed["disagreement"]:
                    return _disagreeing(probed["disagreement"])
                if not probed["goes_on"]:
                    break
        except Failure as failure:
            cause = "" if failure.status == "unsupported" else "the reference failed: "
            return Failure(failure.status, cause + failure.reason)
        return reply | {"file": file}

    def _make_stream(self, job: Message, spawn: Spawn) -> None:
        if job["stream"] not in self._made and self.pool.wire_version >= GUARDS_SINCE_WIRE:
            self.pool.preload(_ask(spawn, "make_stream", {"job": job})["libraries"])
            self._made.add(job["stream"])


def _ask(spawn: Spawn, action: str, request: Message) -> Message:
    with contextlib.closing(spawn()) as worker:
        return worker.call(action, **request)


def _disagreeing(where: str) -> Failure:
    return Failure(
        "error",
        f"{DISAGREES}. In another process, {where}. Draw random numbers from the global "
        "generators of torch, numpy or random, which are seeded",
    )
