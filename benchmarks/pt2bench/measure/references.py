"""The streams and right answers of one case."""

import contextlib
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pt2bench import protocol
from pt2bench.processes.handles import Callee, Failure
from pt2bench.processes.pool import WorkerPool
from pt2bench.protocol import ReplyT, RequestFor
from pt2bench.scenario import Scenario, Variant

DISAGREES = "the reference disagrees with itself, so no variant can be checked"
Spawn = Callable[[], Callee]


class BadReference(Failure):
    """A failure for which no variant is to blame."""


@dataclass(frozen=True)
class Answers:
    place: str
    bytes_moved: float | None
    flops: float | None
    stand_in: str | None
    """The variant that gave them, if the scenario's reference cannot run here."""


class References:
    """They are worked out once, and shared by the variants that have the same reference."""

    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool
        self.folder = Path(tempfile.mkdtemp(dir=pool.scratch))
        self.compared: dict[tuple[str, str], str | None] = {}
        """By the paths of two sides' answers, how they differ."""
        self._streams: dict[str, str] = {}
        self._made_streams: set[str] = set()
        self._shared: list[int] = []
        self._renewals = 0
        self._recorded: dict[Hashable, Answers | Failure] = {}
        self._specs: dict[str, protocol.ReferenceSpec] = {}
        """By the place of the answers."""
        self._disagreements: dict[str, str | None] = {}
        self._learnt: dict[str, Failure | None] = {}
        """By the place of the answers, why learning their rounding failed, if it did."""
        self.learning_seconds = 0.0
        self._examples_recorded: protocol.ExamplesRecorded | None = None

    def __enter__(self) -> "References":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        while self._shared:
            os.close(self._shared.pop())

    def place(self, name: str) -> str:
        """Return a path relative to the scratch folder, which is another on each machine."""
        return f"{self.folder.name}/{name}"

    def path(self, place: str) -> Path:
        """Return where a worker on this machine, or its first rank, keeps what is at a place."""
        return self.pool.scratch / f"{place}-rank0"

    def cache(self, name: str) -> str:
        return self.place(f"cache-{self._renewals}-{name}")

    def renew(self) -> None:
        """Empty the compile caches and the shared tables, which no worker may still be using."""
        self._renewals += 1
        for descriptor in self._shared:
            os.ftruncate(descriptor, 0)

    def stream(self, case: Any) -> str:
        """Return the place of a case's batches."""
        if repr(case) not in self._streams:
            place = self.place(f"stream-{len(self._streams)}")
            self._streams[repr(case)] = place
            # For `data.shared`. In memory, because a disk would write it back during the timing.
            descriptor = os.memfd_create("pt2bench")
            self._shared.append(descriptor)
            link = self.path(f"{place}-shared")
            link.symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
        return self._streams[repr(case)]

    def answers_for(
        self, scenario: Scenario[Any], variant: Variant, job: protocol.JobSpec, spawn: Spawn
    ) -> Answers:
        """Return the right answers. A baseline that gives them, but cannot run, gets a stand-in."""
        reference = scenario.reference_for(variant)
        found = self._recorded_once(job, reference, spawn, standing_in=False)
        if isinstance(found, Answers):
            return found

        baseline, *peers = scenario.baseline_and_peers()
        cannot_run = found.status == "unsupported" or self.pool.problem(baseline.needs)
        if cannot_run and reference is baseline.build:
            for peer in peers:
                if not peer.timed or peer.reference or self.pool.problem(peer.needs):
                    continue
                peers_job = replace(job, variant=peer.name)
                of_peer = self._recorded_once(peers_job, peer.build, spawn, standing_in=True)
                if isinstance(of_peer, Answers):
                    return replace(of_peer, stand_in=peer.name)
        raise found

    def answers_once(self, job: protocol.JobSpec, spawn: Spawn) -> str:
        """Record one pass of a step without state, and return the place of its answers."""
        place = self.place(f"answers-once-{len(self._specs)}")
        self._specs[place] = protocol.ReferenceSpec(job, place, once=True)
        _ask(spawn, protocol.RecordReference(self._specs[place]))
        return place

    def examples(self, job: protocol.JobSpec, spawn: Spawn, **limits: Any) -> str:
        """Return the place of the examples for quality. The first call's limits choose them."""
        place = self.place("examples")
        if self._examples_recorded is None:
            self._examples_recorded = _ask(spawn, protocol.RecordExamples(job, place, **limits))
        return place

    @property
    def examples_recorded(self) -> protocol.ExamplesRecorded:
        assert self._examples_recorded is not None
        return self._examples_recorded

    def call(self, worker: Callee, request: RequestFor[ReplyT], place: str, spawn: Spawn) -> ReplyT:
        """Send a request that checks against these answers, and learn their rounding if it asks."""
        reply = worker.call(request)
        while isinstance(reply, protocol.NeedsRounding):
            self.learn_rounding(place, spawn)
            reply = worker.call(protocol.GoOn())
        return reply

    def learn_rounding(self, place: str, spawn: Spawn) -> None:
        """Raise BadReference if the reference fails meanwhile, or disagrees with itself."""
        if place not in self._learnt:
            began = time.monotonic()
            self._learnt[place] = _probe(self._specs[place], spawn)
            self.learning_seconds += time.monotonic() - began
        failure = self._learnt[place]
        if failure is not None:
            raise failure

    def disagreement(self, place: str, spawn: Spawn) -> Failure | None:
        """Before a variant is blamed, see whether the reference passes its own check."""
        if place not in self._disagreements:
            try:
                with contextlib.closing(spawn()) as worker:
                    request = protocol.CheckReference(self._specs[place])
                    problem = self.call(worker, request, place, spawn).problem
            except Failure as failure:
                problem = failure.reason
            self._disagreements[place] = problem
        problem = self._disagreements[place]
        return _disagreeing(problem) if problem else None

    def _recorded_once(
        self, job: protocol.JobSpec, reference: Hashable, spawn: Spawn, standing_in: bool
    ) -> Answers | Failure:
        key = (job.stream, reference)
        if key not in self._recorded:
            place = self.place(f"answers-{len(self._recorded)}")
            self._specs[place] = protocol.ReferenceSpec(job, place, standing_in)
            self._recorded[key] = self._record(self._specs[place], spawn)
        return self._recorded[key]

    def _record(self, spec: protocol.ReferenceSpec, spawn: Spawn) -> Answers | Failure:
        try:
            self._make_stream(spec.job, spawn)
            recorded = _ask(spawn, protocol.RecordReference(spec))
            self.pool.preload(recorded.libraries)
        except Failure as failure:
            return _failed(failure)
        return Answers(spec.answers, recorded.bytes_moved, recorded.flops, stand_in=None)

    def _make_stream(self, job: protocol.JobSpec, spawn: Spawn) -> None:
        if job.stream not in self._made_streams:
            made = _ask(spawn, protocol.MakeStream(job))
            self.pool.preload(made.libraries)
            self._made_streams.add(job.stream)


def _ask(spawn: Spawn, request: RequestFor[ReplyT]) -> ReplyT:
    with contextlib.closing(spawn()) as worker:
        return worker.call(request)


def _probe(spec: protocol.ReferenceSpec, spawn: Spawn) -> Failure | None:
    for number in itertools.count():
        try:
            probed = _ask(spawn, protocol.ProbeRounding(spec, number))
        except Failure as failure:
            return _failed(failure)
        if not probed.goes_on:
            break
    return _disagreeing(probed.disagreement) if probed.disagreement else None


def _failed(failure: Failure) -> Failure:
    cause = "" if failure.status == "unsupported" else "the reference failed: "
    return BadReference(failure.status, cause + failure.reason)


def _disagreeing(where: str) -> Failure:
    return BadReference(
        "error",
        f"{DISAGREES}. In another process, {where}. Draw random numbers from the global "
        "generators of torch, numpy or random, which are seeded",
    )
