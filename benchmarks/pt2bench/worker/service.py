"""What runs inside a worker process. Each public method of `Service` is one request."""

import dataclasses
import functools
import gc
import itertools
import math
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch

from pt2bench.cases import restore_case
from pt2bench.environment import toolchain, torch_private
from pt2bench.environment.devices import this_device
from pt2bench.errors import InputError, Unsupported, located
from pt2bench.registry import load_scenario
from pt2bench.scenario import OTHER_TREE_VARIABLE, SCRATCH_VARIABLE, Observed, Step, current_device
from pt2bench.worker import clock, collectives, compiles
from pt2bench.worker.reference import PASSES, Reference, answer_of, load_stream, seed

Message = dict[str, Any]

MOST_WARM_UP_PASSES = 12
SAMPLE_SECONDS = 0.008
# A step shorter than this is run once, untimed, to win back the caches after another's turn.
REWARM_BELOW_SECONDS = 0.05


class WrongAnswer(Exception):
    pass


def _own(place: str) -> Path:
    """This rank's copy of a file or folder in the scratch space."""
    path = Path(os.environ[SCRATCH_VARIABLE], f"{place}-rank{collectives.rank()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


class Job:
    """One variant on one case."""

    def __init__(
        self, source: str, fields: Message, at_default: list[str], variant: str, stream: str
    ) -> None:
        self.scenario = load_scenario(source)
        # Under `bench ab`, this may be an older copy of the scenario than the one that planned.
        unknown = fields.keys() - {
            field.name for field in dataclasses.fields(self.scenario.case_type)
        }
        if lacking := (unknown - set(at_default)) | ({variant} - self.scenario.variants.keys()):
            raise Unsupported(f"this side's scenario has no {', '.join(sorted(lacking))}")
        self.case = restore_case(self.scenario, {k: fields[k] for k in fields.keys() - unknown})
        self.variant = self.scenario.variants[variant]
        self.batches = load_stream(self.scenario, self.case, _own(stream))
        if current_device() != "cpu":
            self.batches = torch_private.map_tensors(
                lambda tensor: tensor.to(current_device()), self.batches
            )


class Trial:
    """A built step. It gives a time only for code that has been checked."""

    def __init__(self, job: Job, reference: Reference) -> None:
        self.job = job
        self.reference = reference
        self.tolerance = job.scenario.tolerance_of(job.case)
        self.figures: dict[str, Any] = {}
        self.passes_run = 0
        self.checked_attempts = -1
        seed()
        self.step: Step = job.variant.build(job.case)
        self.run = self.step.run if isinstance(self.step, Observed) else self.step

    def checked_pass(self) -> None:
        attempts = torch_private.attempt_count()
        for position, batch in enumerate(self.job.batches):
            answer = answer_of(self.step, batch, position)
            problem = self.reference.mismatch(answer, self.passes_run, position, self.tolerance)
            if problem:
                place = f"batch {position + 1} of {len(self.job.batches)}"
                raise WrongAnswer(
                    f"{place}{', on a later pass' * (self.passes_run > 0)}: {problem}"
                )
            if self.passes_run == position == 0 and isinstance(self.step, Observed):
                self.figures = self.step.figures(answer)
        self.passes_run += 1
        self.checked_attempts = attempts

    @property
    def settled(self) -> bool:
        """Nothing has been compiled since the start of the last checked pass."""
        return not collectives.largest(torch_private.attempt_count() != self.checked_attempts)

    def settle(self) -> None:
        for _ in range(MOST_WARM_UP_PASSES):
            if self.passes_run >= PASSES and self.settled:
                return
            if not self.reference.covers(self.passes_run):
                return
            self.checked_pass()

    def timed(self, passes: int) -> float | None:
        collectives.largest(0)  # Start together.
        calls = self.job.batches * passes
        seconds = this_device().seconds(self.run, calls) / len(calls)
        self.passes_run += passes
        return seconds if self.settled else None


class Service:
    log: compiles.CompileLog | None = None
    trial: Trial
    passes_per_sample = 0
    rewarm = False
    turns = itertools.count()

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
        if self.log and action != "sample":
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

    def warm_up(self, backend: str) -> Message:
        return {"problem": toolchain.warm_up(backend, current_device())}

    def describe(self) -> Message:
        return toolchain.describe()

    def bandwidth(self) -> Message:
        return {"bytes_per_s": clock.bandwidth(this_device())}

    def record_reference(self, job: Message, answers: str) -> Message:
        work = Job(**job)
        seed()
        step = work.scenario.reference_for(work.variant)(work.case)
        Reference.record(step, work.batches, _own(answers))
        if (bytes_of := work.scenario.bytes_of) is None:
            return {"bytes_moved": None}
        return {"bytes_moved": statistics.mean(bytes_of(work.case, b) for b in work.batches)}

    def start(self, job: Message, answers: str, cache: str, timed: bool) -> Message:
        """Build the step and check it, which also compiles it and warms it up."""
        work = Job(**job)
        torch_private.use_compile_cache(_own(cache))
        self.log = compiles.CompileLog()
        self.trial = Trial(work, Reference(_own(answers)))
        if timed:
            self.trial.settle()
        else:
            self.trial.checked_pass()
        _refuse_code_from_the_other_tree()
        return {
            "scenario_version": work.scenario.version,
            "compile_s": self.log.seconds(),
            "cache_hits": torch_private.cache_hits(),
            "figures": self.trial.figures,
        }

    def profile(self, job: Message, answers: str, cache: str, folder: str) -> Message:
        Path(folder).mkdir(parents=True, exist_ok=True)
        torch_private.write_torch_trace(Path(folder) / "torch_trace")
        self.start(job, answers, cache, timed=True)
        with torch.profiler.profile(record_shapes=True) as profile:
            self.trial.timed(1)
        profile.export_chrome_trace(f"{folder}/rank{collectives.rank()}.trace.json")
        return {}

    def sample(self) -> Message:
        """Seconds per step, or None when a compile voided the sample."""
        trial = self.trial
        if not trial.settled:
            return {"seconds": None}
        if not self.passes_per_sample:
            gc.collect()
            start = time.perf_counter()
            seconds = trial.timed(1)
            elapsed = collectives.largest(time.perf_counter() - start)
            self.passes_per_sample = math.ceil(SAMPLE_SECONDS / elapsed)
            self.rewarm = elapsed / len(trial.job.batches) < REWARM_BELOW_SECONDS
        clock.move_to_cpu(next(self.turns) + collectives.rank())
        if self.rewarm:
            trial.run(trial.job.batches[-1])
        seconds = trial.timed(self.passes_per_sample)
        if seconds is None:
            trial.settle()
        return {"seconds": seconds}

    def finish(self, inspect: bool) -> Message:
        """Check once more after the timing; then, if asked, take memory and look for fallbacks."""
        trial = self.trial
        if trial.reference.covers(trial.passes_run):
            trial.checked_pass()
        return self._inspect() if inspect else {}

    def _inspect(self) -> Message:
        assert self.log is not None
        trial, batches = self.trial, self.trial.job.batches
        steps = [functools.partial(trial.run, batch) for batch in batches]
        peak_bytes, ran = this_device().peak_bytes(steps), compiles.watch(steps)
        wrapped, eager = ran.modules, ran.eager_modules
        causes = [f"{n} of {wrapped[kind]} {kind}s ran eagerly" for kind, n in eager.items()]
        if trial.job.variant.compiled or wrapped:
            if not torch_private.graph_count():
                causes.append("no graph was compiled")
            elif missed := len(batches) - ran.compiled_steps:
                causes.append(f"{missed} of {len(batches)} batches ran no compiled code")
        figures = {"compiled_modules": wrapped.total(), "eager_modules": eager.total()}
        return {
            "peak_bytes": peak_bytes,
            "fallbacks": causes + self.log.fallbacks(),
            "figures": figures if wrapped else {},
        }


def _refuse_code_from_the_other_tree() -> None:
    """An editable install can make an old commit import today's code, and so equal it."""
    other, _, own = os.environ.get(OTHER_TREE_VARIABLE, "").partition(os.pathsep)
    innocent = tuple(folder + os.sep for folder in (own, sys.prefix, sys.base_prefix))
    for name, module in list(sys.modules.items()) if other else ():
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        if file.startswith(other + os.sep) and not file.startswith(innocent):
            raise InputError(
                f"module '{name}' was imported from the working tree, not from the side being "
                "measured; import it by a path relative to the repository's root or its src/"
            )
