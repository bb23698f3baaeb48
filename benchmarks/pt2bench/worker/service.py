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
from pt2bench.scenario import current_device
from pt2bench.scenarios.compile_granularity.survey import surveyed
from pt2bench.worker import (
    across_sides,
    answer_cache,
    collectives,
    compiles,
    cuda_graphs,
    recording,
    threads,
)
from pt2bench.worker.bandwidth import bandwidth
from pt2bench.worker.first_wire import Sampler
from pt2bench.worker.held import Held
from pt2bench.worker.job import Job, own_copy
from pt2bench.worker.judge import NoVerdict, WrongAnswer
from pt2bench.worker.peak import peak_bytes
from pt2bench.worker.reference import PASSES, Reference
from pt2bench.worker.rounding import CannotProbe
from pt2bench.worker.sources import source_digests
from pt2bench.worker.trial import Trial
from pt2bench.worker.watcher import Watcher

Message = dict[str, Any]

WIRE_VERSION = 7
"""It is only added to: `slice` and `retire` in 2, `hold` in 3, `compare_sides` in 4.

From 5, a GPU's steps are queued under one clock. 6 has `make_stream`, `probe_rounding`,
`check_reference` and `look_for_stored_answers`, which takes `gently` from 7.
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
        except NoVerdict as error:
            reply = {"failure": "error", "reason": str(error)}
        except Unsupported as error:
            reply = {"failure": "unsupported", "reason": str(error)}
        except InputError as error:
            reply = {"failure": "input", "reason": str(error)}
        except (Exception, SystemExit) as error:
            reply = {"failure": "error", "reason": located(error, self.user_file)}
            if crowded := this_device().crowded_out(error):  # It is not the variant's fault.
                reply = {"failure": "unsupported", "reason": crowded}
        if "job" in request:  # A reference and a failing variant import the user's code too.
            reply["sources"] = source_digests()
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

    def make_stream(self, job: Message) -> Message:
        """In a process of its own, so that all which build a step have the same past."""
        torch.compiler.set_stance("force_eager")
        Job(**job).new_stream()
        return {"libraries": toolchain.model_libraries()}

    def record_reference(self, job: Message, answers: str, standing_in: bool = False) -> Message:
        """With `standing_in`, the job's own variant gives the answers."""
        work, probes_left = recording.record(job, answers, standing_in)
        bytes_of = work.scenario.bytes_of
        moved = statistics.mean(bytes_of(work.case, b) for b in work.batches) if bytes_of else None
        libraries = toolchain.model_libraries()
        return {"bytes_moved": moved, "libraries": libraries, "probes_left": probes_left}

    def probe_rounding(
        self, job: Message, answers: str, number: int, standing_in: bool = False
    ) -> Message:
        recorder = recording.recorder_of(Job(**job), answers, standing_in)
        try:
            return {"goes_on": True, "disagreement": recorder.probe(number)}
        except CannotProbe:  # The record still says that rounding is not learnt.
            return {"goes_on": False, "disagreement": None}

    def check_reference(self, job: Message, answers: str, standing_in: bool = False) -> Message:
        recorder = recording.recorder_of(Job(**job), answers, standing_in)
        return {"disagreement": recorder.first_failed_check()}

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

        It checks at least `passes`, or else all that the reference has, and thoroughly.
        """
        if job["variant"] == "eager":  # Whatever the code asks for, that is the label.
            torch.compiler.set_stance("force_eager")
        torch_private.draw_random_numbers_as_eager_does()  # Or they could not be checked.
        began, work = time.monotonic(), Job(**job)
        inherited = torch_private.attempt_count() if self.log else 0
        if self.log is None:
            torch_private.use_compile_cache(own_copy(cache))
            self.log, self.skips = compiles.CompileLog(), cuda_graphs.Skips()
        reference = Reference(own_copy(answers))
        self.trial = trial = Trial(work, reference, thorough=passes is None)
        build_s = time.monotonic() - began
        if timed:
            trial.settle(passes or max(reference.passes, PASSES))
            if this_device().has_graphs and cuda_graphs.are_asked_for():
                trial.settle(cuda_graphs.PASSES_TO_REPLAY)
            if not reference.stateless:  # Timing will move its state on. Others wait for `finish`.
                trial.check_new_inputs()
        else:
            trial.checked_pass()
        gc.collect()
        return {
            "scenario_version": work.scenario.version,
            "variants": [v.name for v in work.scenario.variants.values() if v.only_if(work.case)],
            "batches": len(work.batches),
            "build_s": build_s,
            "compile_s": self.log.seconds(skipping=inherited),
            "cache_hits": torch_private.cache_hits(),
            "figures": trial.figures | trial.limits(),
            "threads": torch.get_num_threads(),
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
            reply = {"peak_bytes": peak_bytes(trial), "cores": self._cores()}
            figures |= this_device().split_seconds(lambda: trial.steps(trial.timed_step))
        causes = (
            watcher.fallbacks(promised) + self.skips.fallbacks(watcher.replayed) if watch else []
        )
        if inspect and trial.reference.stateless:
            trial.check_new_inputs()
            figures |= trial.limits()
        return reply | {"figures": figures, "fallbacks": causes + self.log.fallbacks()}

    def look_for_stored_answers(self, gently: bool = False) -> Message:
        """The last thing that a worker does, because the inputs that it tries may be invalid."""
        trial = self.trial
        with trial.without_compiling():
            return {"sign": answer_cache.stored_answers(trial.timed_step, trial.inputs, gently)}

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
        self.trial.kept.release()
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
        self.trial.kept.release()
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
