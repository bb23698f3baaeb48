"""Carries out a worker's requests. `Service._carry_out` leads from each request to its code."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pt2bench import protocol
from pt2bench.environment import toolchain
from pt2bench.environment.devices import this_device
from pt2bench.errors import InputError, Unsupported, located
from pt2bench.live import patches, trial
from pt2bench.scenario import current_device
from pt2bench.worker import collectives, preparing
from pt2bench.worker.judge import NoVerdict, WrongAnswer
from pt2bench.worker.measured_step import MeasuredStep
from pt2bench.worker.peak_rates import bandwidth, matmul_rate
from pt2bench.worker.sources import source_digests


class Service:
    ask_driver: Callable[[protocol.Message], object]
    """Sends a message in the middle of a request, and waits. Each process sets its own."""

    def __init__(self) -> None:
        self._step = MeasuredStep(self._learn_rounding)
        self._user_file: str | None = None

    def respond(self, request: protocol.RequestFor[Any]) -> protocol.Response:
        """Carry out one request. Whatever goes wrong becomes a status and a reason."""
        job = _job_in(request)
        if job is not None:
            self._user_file = str(Path(job.source).resolve())
        try:
            reply = self._carry_out(request)
        except (Exception, SystemExit) as error:
            status, reason = self._explain(error)
            reply = protocol.Failed(status, reason, self._step.counts_so_far())
        if job is None:
            return protocol.Response(reply)
        # A reference and a failing variant import the user's code too.
        return protocol.Response(reply, source_digests())

    def _carry_out(self, request: protocol.RequestFor[Any]) -> protocol.Message:
        match request:
            case protocol.Start():
                return self._step.start(request)
            case protocol.TakeTurn():
                return self._step.take_turn(request)
            case protocol.Finish():
                return self._step.finish(request)
            case protocol.LookForStoredAnswers():
                return self._step.look_for_stored_answers(request)
            case protocol.Profile():
                return self._step.profile(request)
            case protocol.StartProfiled():
                return self._step.start_profiled(request)
            case protocol.MapParts():
                return self._step.profiled.map_parts()
            case protocol.ProfileTurn():
                return self._step.profiled.take_turn(request)
            case protocol.BecomeParent():
                return self._step.become_parent(request)
            case protocol.TakeOverStep():
                return self._step.take_over()
            case protocol.MeasureLosses():
                return self._step.measure_losses(request)
            case protocol.CheckShapes():
                return self._step.check_shapes(request)

            case protocol.MakeStream():
                return preparing.make_stream(request)
            case protocol.RecordReference():
                return preparing.record_reference(request)
            case protocol.ProbeRounding():
                return preparing.probe_rounding(request)
            case protocol.CheckReference():
                return preparing.check_reference(request, self._learn_rounding)
            case protocol.CompareSides():
                return preparing.compare_sides(request, self._learn_rounding)
            case protocol.Survey():
                return preparing.survey(request)
            case protocol.RecordExamples():
                return preparing.record_examples(request)
            case protocol.BlameLayers():
                return preparing.blame_layers(request)

            case protocol.SetThreads():
                torch.set_num_threads(request.threads)
                return protocol.Done()
            case protocol.JoinRanks():
                store = torch.distributed.FileStore(request.store, request.size)
                collectives.join(store, request.rank, request.size, local_rank=request.rank)
                return protocol.Done()
            case protocol.JoinUnderTorchrun():
                collectives.join_under_torchrun(request.prefix)
                return protocol.Done()
            case protocol.ProbeNeed():
                return protocol.Finding(toolchain.probe(request.need))
            case protocol.WarmUpCompiler():
                problem = toolchain.warm_up(request.backend, current_device(), request.options)
                return protocol.Finding(problem)
            case protocol.TryParcel():
                return protocol.ParcelTried(trial.try_parcel())
            case protocol.CompareOrigins():
                return protocol.OriginsCompared(patches.origins_here(request.places))
            case protocol.DescribeStack():
                return protocol.Stack(**toolchain.describe())
            case protocol.MeasureBandwidth():
                return protocol.Rate(bandwidth(this_device()))
            case protocol.MeasureMatmulRate():
                return protocol.Rate(matmul_rate(this_device()))
        raise TypeError(f"a worker does not take {request}")

    def _learn_rounding(self) -> None:
        self.ask_driver(protocol.NeedsRounding())

    def _explain(self, error: BaseException) -> tuple[protocol.FailureStatus, str]:
        match error:
            case WrongAnswer():
                return "wrong", str(error)
            case NoVerdict():
                return "error", str(error)
            case Unsupported():
                return "unsupported", str(error)
            case InputError():
                return "input", str(error)
        crowded_out = this_device().explain_out_of_memory(error)
        if crowded_out:  # Other processes took the memory, so the variant is not to blame.
            return "unsupported", crowded_out
        return "error", located(error, self._user_file)


def _job_in(request: protocol.RequestFor[Any]) -> protocol.JobSpec | None:
    match request:
        case protocol.Start() | protocol.MakeStream() | protocol.CompareSides() | protocol.Survey():
            return request.job
        case protocol.RecordExamples() | protocol.BlameLayers():
            return request.job
        case protocol.RecordReference() | protocol.ProbeRounding() | protocol.CheckReference():
            return request.reference.job
        case protocol.Profile() | protocol.StartProfiled():
            return request.start.job
    return None
