"""One variant in one worker: start it, take its turns, and finish it."""

import ctypes
import gc
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pt2bench import protocol
from pt2bench.environment import torch_private, torch_profiles
from pt2bench.environment.devices import this_device
from pt2bench.worker import answer_cache, collectives, compiles, cuda_graphs, threads
from pt2bench.worker.built_step import BuiltStep
from pt2bench.worker.checked_step import CheckedStep
from pt2bench.worker.job import Job, own_copy
from pt2bench.worker.judge import NoVerdict
from pt2bench.worker.other_shapes import check_shapes, eager_calls
from pt2bench.worker.peak import peak_bytes
from pt2bench.worker.profiling.profiled_step import ProfiledStep
from pt2bench.worker.reference import PASSES, Reference
from pt2bench.worker.watcher import Watcher

CORES_SECONDS = 0.05


class MeasuredStep:
    """A worker that is forked from a parent inherits this, with the code that its log records."""

    _checked: CheckedStep
    _skips: cuda_graphs.Skips
    profiled: ProfiledStep

    def __init__(self, learn_rounding: Callable[[], None]) -> None:
        self._learn_rounding = learn_rounding
        self._log: compiles.CompileLog | None = None
        self._built: BuiltStep | None = None
        self._gives_no_figure = False
        self._profilers_threads: set[int] = set()

    def counts_so_far(self) -> protocol.Counts | None:
        return None if self._log is None else self._counts()

    def _counts(self) -> protocol.Counts:
        assert self._log is not None
        return protocol.Counts(**self._log.counts())

    def start(self, request: protocol.Start) -> protocol.Started:
        if request.job.variant == "eager":  # Whatever the code asks for, that is the label.
            torch.compiler.set_stance("force_eager")
        torch_private.draw_random_numbers_as_eager_does()  # Or they could not be checked.

        began = time.monotonic()
        job = Job(request.job)
        inherited_compiles = 0
        if self._log is None:
            torch_private.use_compile_cache(own_copy(request.cache))
            self._log = compiles.CompileLog()
            self._skips = cuda_graphs.Skips()
        else:
            inherited_compiles = torch_private.attempt_count()
        reference = Reference(own_copy(request.answers), self._learn_rounding)
        self._checked = CheckedStep(job, reference, request.thorough)
        build_seconds = time.monotonic() - began

        if request.timed:
            self._check_before_timing(max(reference.passes, PASSES) if request.thorough else 1)
        else:
            self._checked.checked_pass()
        gc.collect()
        compile_seconds = self._log.seconds(skipping=inherited_compiles)
        exported = self._checked.step.exported()
        if exported is not None:
            compile_seconds = exported.build_seconds
        return protocol.Started(
            scenario_version=job.scenario.version,
            batches=len(job.batches),
            build_seconds=build_seconds,
            compile_seconds=compile_seconds,
            cache_hits=torch_private.cache_hits(),
            threads=torch.get_num_threads(),
            figures=self._checked.figures | self._checked.caveats(),
            counts=self._counts(),
            diagnostics=self._diagnostics() if request.wants_diagnostics else None,
        )

    def _check_before_timing(self, passes: int) -> None:
        self._checked.check_until_stable(passes)
        if this_device().has_graphs and cuda_graphs.are_asked_for():
            self._checked.check_until_stable(cuda_graphs.PASSES_TO_REPLAY)
        # Timing will move a step's state on. A step without state is tried in `finish`.
        if not self._checked.reference.stateless:
            self._checked.check_new_inputs()

    def _diagnostics(self) -> protocol.Diagnostics:
        assert self._log is not None
        self._release_answers()
        return protocol.Diagnostics(
            varying=torch_private.varying_sources(),
            broken_classes=sorted(self._log.broken_classes),
            live_bytes=sum(torch_private.live_tensor_memory().values()),
        )

    def _release_answers(self) -> None:
        self._checked.reference.unload()
        self._checked.kept.release()

    def take_turn(self, request: protocol.TakeTurn) -> protocol.TurnTaken:
        threads.spread((request.first_cpu + collectives.rank()) * torch.get_num_threads())
        timing = self._checked.timed(request.first_batch, request.steps, request.warm_up_steps)
        if timing is None:
            return protocol.TurnTaken(step_seconds=None)
        splits = self._checked.step.splits(request.steps)
        return protocol.TurnTaken(timing.seconds, timing.waited, splits)

    def finish(self, request: protocol.Finish) -> protocol.Finished:
        assert self._log is not None
        checked = self._checked
        variant = checked.job.variant
        promises_compile = variant.compiled and variant.compiled_if(checked.job.case)
        modules = self._built.modules if self._built else torch_private.compiled_modules()
        watcher = Watcher(modules)
        is_watched = promises_compile or (len(modules) > 0 and variant.name != "eager")

        run = watcher.watching(checked.step.run) if is_watched else checked.step.run
        if checked.can_check:
            checked.checked_pass(run)
        elif is_watched:
            for step in checked.steps(run):
                step()
        figures: dict[str, Any] = watcher.figures() if is_watched else {}

        peak = cores = None
        if request.inspect:
            if checked.step.exported() is None:  # Another runtime's memory cannot be counted.
                peak = peak_bytes(checked)
            cores = self._cores()
            figures |= this_device().split_seconds(lambda: checked.steps(checked.timed_step))

        fallbacks = []
        if is_watched:
            fallbacks += watcher.fallbacks(promises_compile)
            fallbacks += self._skips.fallbacks(watcher.replayed)
        if request.inspect and checked.reference.stateless:
            checked.check_new_inputs()
            figures |= checked.caveats()
        fallbacks += self._log.fallbacks()
        if eager_calls(checked.step):
            fallbacks.append("some calls ran eagerly, and not in the exported program")
        return protocol.Finished(figures, fallbacks, self._counts(), peak, cores)

    def _cores(self) -> float:
        self._checked.total_seconds(first=0, count=1)  # The inspection has left the caches cold.
        return threads.cores_used(self._run_for_a_while)

    def _run_for_a_while(self) -> None:
        """Double the steps until the time is up. One quick batch says nothing of the others."""
        seconds = 0.0
        count = 1
        while seconds < CORES_SECONDS:
            seconds += collectives.largest(self._checked.total_seconds(first=count, count=count))
            count *= 2

    def look_for_stored_answers(self, request: protocol.LookForStoredAnswers) -> protocol.Finding:
        checked = self._checked
        with checked.without_compiling():
            sign = answer_cache.stored_answers(checked.timed_step, checked.inputs, request.gently)
        return protocol.Finding(sign)

    def measure_losses(self, request: protocol.MeasureLosses) -> protocol.Losses:
        checked = self._checked
        tools = checked.job.scenario.model_tools
        assert tools is not None
        eager_calls_before = eager_calls(checked.step)
        losses = tools.measure_losses(checked.job.case, checked.step, own_copy(request.place))
        if eager_calls(checked.step) > eager_calls_before:
            raise NoVerdict("its quality is unknown, because it ran some of the inputs eagerly")
        return losses

    def check_shapes(self, request: protocol.CheckShapes) -> protocol.ShapesChecked:
        reference = Reference(own_copy(request.answers), self._learn_rounding)
        modules = self._built.modules if self._built else torch_private.compiled_modules()
        return check_shapes(self._checked, Job(request.job).batches, reference, modules)

    def profile(self, request: protocol.Profile) -> protocol.Done:
        folder = Path(request.folder)
        folder.mkdir(parents=True, exist_ok=True)
        torch_private.write_torch_trace(folder / "torch_trace")
        self.start(request.start)
        with torch.profiler.profile(record_shapes=True) as profile:
            self._checked.total_seconds(0, len(self._checked.inputs))
        profile.export_chrome_trace(str(folder / f"rank{collectives.rank()}.trace.json"))
        return protocol.Done()

    def start_profiled(self, request: protocol.StartProfiled) -> protocol.Started:
        # The profiler's first use starts a thread, which a fork can do without.
        threads_before = threads.wake_counts().keys()
        with torch_profiles.recording(in_detail=False):
            self._profilers_threads = threads.wake_counts().keys() - threads_before
        kernels = torch_profiles.note_kernel_origins()
        started = self.start(request.start)
        self.profiled = ProfiledStep(self._checked, kernels)
        self._gives_no_figure = True
        return started

    def become_parent(self, request: protocol.BecomeParent) -> protocol.ParentReady:
        unneeded_threads: set[int] = set()
        if request.keep_step:
            # A fork would share that runtime's pages, and lack its threads.
            if self._checked.step.exported() is not None:
                return protocol.ParentReady(can_fork=False)
            # A step with state may have used up the reference's passes. Only `tune` accepts that.
            if not (self._checked.can_check or self._checked.thorough or self._gives_no_figure):
                return protocol.ParentReady(can_fork=False)
            unneeded_threads = self._checked.idle_threads | self._profilers_threads
            self._release_answers()
            self._built = BuiltStep()
        else:
            del self._checked
        torch_private.end_compile_workers()
        gc.collect()
        _return_free_memory()
        return protocol.ParentReady(can_fork=threads.end_helpers(unneeded_threads))

    def take_over(self) -> protocol.Done:
        assert self._built is not None
        self._built.take_over()
        self._checked.warm_up()
        return protocol.Done()


def _return_free_memory() -> None:
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
