"""What a worker can be asked. Each public method of `Service` but `answer` is one request."""

import ctypes
import dataclasses
import gc
import math
import statistics
import time
from pathlib import Path
from typing import Any

import torch

from pt2bench.environment import toolchain, torch_private
from pt2bench.environment.devices import this_device
from pt2bench.errors import InputError, Unsupported, located
from pt2bench.scenario import Observed, current_device
from pt2bench.scenarios.compile_granularity.survey import surveyed
from pt2bench.worker import across_sides, collectives, compiles, cuda_graphs, threads
from pt2bench.worker.bandwidth import bandwidth
from pt2bench.worker.first_wire import Sampler
from pt2bench.worker.held import Held
from pt2bench.worker.job import Job, own_copy
from pt2bench.worker.reference import PASSES, Recorder, Reference, seed
from pt2bench.worker.sources import source_digests
from pt2bench.worker.trial import Trial, WrongAnswer
from pt2bench.worker.watcher import Watcher

Message = dict[str, Any]

WIRE_VERSION = 5
"""It is only added to: `slice` and `retire` in 2, `hold` in 3, `compare_sides` in 4.

From 5, a GPU's steps are queued under one clock.
"""
CORES_SECONDS = 0.05


class Service:
    log: compiles.CompileLog | None = None
    """A worker forked from a retired one inherits this, with the code that it records."""
    skips: cuda_graphs.Skips
    trial: Trial
    sampler: Sampler | None = None
    held: Held | None = None
    user_file: str | None = None

    def answer(self, action: str, request: Message) -> Message:
        """Carry out one request. Whatever goes wrong becomes a status and a reason."""
        if "job" in request:
            self.user_file = str(Path(request["job"]["source"]).resolve())
        try:
            reply = getattr(self, action)(**request)
        except WrongAnswer as error:
            reply = {"failure": "wrong", "reason": str(error)}
        except Unsupported as error:
            reply = {"failure": "unsupported", "reason": str(error)}
        except InputError as error:
            reply = {"failure": "input", "reason": str(error)}
        except (Exception, SystemExit) as error:
            reply = {"failure": "error", "reason": located(error, self.user_file)}
            if crowded := this_device().crowded_out(error):  # It is not the variant's fault.
                reply = {"failure": "unsupported", "reason": crowded}
        if self.log and action not in ("sample", "slice"):
            reply["counts"] = self.log.counts()
        return reply

    def configure(self, threads: int) -> Message:
        torch.set_num_threads(threads)
        return {}

    def join(self, store: str, rank: int, size: int) -> Message:
        collectives.join(torch.distributed.FileStore(store, size), rank, size, local_rank=rank)
        return {}

    def join_under_torchrun(self, prefix: str) -> Message:
        collectives.join_under_torchrun(prefix)
        return {}

    def probe(self, need: str) -> Message:
        return {"problem": toolchain.probe(need)}

    def warm_up(self, backend: str, options: Message | None = None) -> Message:
        return {"problem": toolchain.warm_up(backend, current_device(), options)}

    def describe(self) -> Message:
        return toolchain.describe() | {"wire": WIRE_VERSION}

    def bandwidth(self) -> Message:
        return {"bytes_per_s": bandwidth(this_device())}

    def record_reference(self, job: Message, answers: str, standing_in: bool = False) -> Message:
        """With `standing_in`, the job's own variant gives the answers."""
        torch.compiler.set_stance("force_eager")
        work = Job(**job)
        make = work.variant.build if standing_in else work.scenario.reference_for(work.variant)

        def build() -> Observed:
            seed()
            return Observed.of(make(work.case))

        Recorder(build, work.batches, work.tolerance, own_copy(answers)).record()
        bytes_of = work.scenario.bytes_of
        moved = statistics.mean(bytes_of(work.case, b) for b in work.batches) if bytes_of else None
        return {"bytes_moved": moved, "libraries": toolchain.model_libraries()}

    def compare_sides(self, job: Message, answers: list[str], streams: list[str]) -> Message:
        """Both lists hold the base's absolute place, and then the head's."""
        base, head = map(Path, answers)
        change = across_sides.changed_answer(base, head, Job(**job).tolerance)
        if change and across_sides.inputs_differ(*map(Path, streams)):
            change += ". The inputs changed too; if that is meant, raise the scenario's version"
        return {"change": change}

    def start(
        self, job: Message, answers: str, cache: str, timed: bool, passes: int | None = None
    ) -> Message:
        """Build the step and check it, which also compiles it and warms it up.

        It checks at least `passes`, or else all that the reference has.
        """
        if job["variant"] == "eager":  # Whatever the code asks for, that is the label.
            torch.compiler.set_stance("force_eager")
        torch_private.draw_random_numbers_as_eager_does()  # Or they could not be checked.
        began, work = time.monotonic(), Job(**job)
        inherited = torch_private.attempt_count() if self.log else 0
        if self.log is None:
            torch_private.use_compile_cache(own_copy(cache))
            self.log, self.skips = compiles.CompileLog(), cuda_graphs.Skips()
        self.trial = trial = Trial(work, reference := Reference(own_copy(answers)))
        build_s = time.monotonic() - began
        if timed:
            trial.settle(passes or max(reference.passes, PASSES))
            if this_device().has_graphs and cuda_graphs.are_asked_for():
                trial.settle(cuda_graphs.PASSES_TO_REPLAY)
        else:
            trial.checked_pass()
        gc.collect()
        unchecked = {"not_compared": reference.uncomparable} if reference.uncomparable else {}
        return {
            "scenario_version": work.scenario.version,
            "variants": [v.name for v in work.scenario.variants.values() if v.only_if(work.case)],
            "batches": len(work.batches),
            "build_s": build_s,
            "compile_s": self.log.seconds(skipping=inherited),
            "cache_hits": torch_private.cache_hits(),
            "figures": trial.figures | unchecked,
            "threads": torch.get_num_threads(),
            "sources": source_digests(),
        }

    def profile(self, job: Message, answers: str, cache: str, folder: str) -> Message:
        Path(folder).mkdir(parents=True, exist_ok=True)
        torch_private.write_torch_trace(Path(folder) / "torch_trace")
        self.start(job, answers, cache, timed=True)
        with torch.profiler.profile(record_shapes=True) as profile:
            self.trial.run(0, len(self.trial.inputs))
        profile.export_chrome_trace(f"{folder}/rank{collectives.rank()}.trace.json")
        return {}

    def slice(self, first: int, steps: int, warm_up: int, turn: int) -> Message:
        threads.spread((turn + collectives.rank()) * torch.get_num_threads())
        timing = self.trial.timed(first, steps, warm_up)
        return dataclasses.asdict(timing) if timing else {"seconds": None}

    def sample(self) -> Message:
        self.sampler = self.sampler or Sampler(self.trial)
        return {"seconds": self.sampler.sample()}

    def finish(self, inspect: bool) -> Message:
        """Check once more and look for fallbacks; with `inspect`, take memory and cores too."""
        assert self.log is not None
        trial, reply = self.trial, Message()
        promised = trial.job.variant.compiled and trial.job.variant.compiled_if(trial.job.case)
        watcher = Watcher(self.held.modules if self.held else torch_private.compiled_modules())
        watch = promised or (bool(watcher.modules) and trial.job.variant.name != "eager")
        run = watcher.watching(trial.step.run) if watch else trial.step.run
        if trial.can_check:
            trial.checked_pass(run)
        elif watch:
            for step in trial.steps(run):
                step()
        figures: Message = watcher.figures() if watch else {}
        if inspect:
            peak_bytes = this_device().peak_bytes(trial.steps(trial.step.run))
            reply = {"peak_bytes": peak_bytes, "cores": self._cores()}
            figures |= this_device().split_seconds(lambda: trial.steps(trial.step.run))
        causes = (
            watcher.fallbacks(promised) + self.skips.fallbacks(watcher.replayed) if watch else []
        )
        return reply | {"figures": figures, "fallbacks": causes + self.log.fallbacks()}

    def _cores(self) -> float:
        step_seconds = collectives.largest(self.trial.run(0, 1))
        count = math.ceil(CORES_SECONDS / max(step_seconds, 1e-6))
        return threads.cores_used(lambda: self.trial.run(1, count))

    def retire(self) -> Message:
        """Drop the step and keep its compiled code, to fork the arm's later workers from here."""
        del self.trial
        self.sampler = None
        return _ready_to_fork()

    def hold(self) -> Message:
        """Keep the step as well, checked and never timed. Each fork starts with `take_over`."""
        self.trial.reference.unload()
        self.held = Held()
        return _ready_to_fork()

    def take_over(self) -> Message:
        assert self.held is not None
        self.held.take_over()
        self.trial.warm_up()
        return {}

    def survey(self, job: Message) -> Message:
        torch.compiler.set_stance("force_eager")
        work = Job(**job)
        outline = dataclasses.asdict(surveyed(work.case, work.batches))
        return {"outline": outline, "can_isolate": torch_private.can_isolate()}

    def clues(self) -> Message:
        """What `bench tune` wants to know of a started step."""
        assert self.log is not None
        self.trial.reference.unload()
        return {
            "varying": torch_private.varying_sources(),
            "broken": sorted(self.log.broken_classes),
            "live_bytes": sum(torch_private.live_tensor_memory().values()),
        }


def _ready_to_fork() -> Message:
    torch_private.end_compile_workers()
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return {"can_fork": threads.end_helpers()}
