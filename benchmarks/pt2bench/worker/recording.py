"""Sets up the recorder of a job's reference."""

import torch

from pt2bench.answers import Place
from pt2bench.protocol import ReferenceSpec
from pt2bench.scenario import Observed, current_device
from pt2bench.worker import collectives, streams
from pt2bench.worker.job import Job, own_copy
from pt2bench.worker.passes import seed
from pt2bench.worker.recorder import Recorder


def recorder_of(job: Job, reference: ReferenceSpec) -> Recorder:
    torch.compiler.set_stance("force_eager")
    make = job.variant.build if reference.standing_in else job.scenario.reference_for(job.variant)

    def build() -> Observed:
        seed()
        return Observed.of(make(job.case))

    return Recorder(
        build=build,
        batches=job.batches,
        tolerance=job.tolerance,
        folder=own_copy(reference.answers),
        new=None if reference.once else job.new_stream(),
        once=reference.once,
    )


def record(reference: ReferenceSpec) -> Job:
    """Record the reference, and return the job whose batches it ran on."""
    spec = reference.job
    job = Job(spec)

    def runs_with(on_host: list[Place]) -> bool:
        job.keep_on_host(on_host)
        try:
            recorder_of(Job(spec), reference).run_once()
        except Exception:  # If no choice helps, recording raises it again.
            return False
        return True

    # On a GPU, a reference may fail only because some of its inputs must stay on the host.
    may_search = current_device() != "cpu" and not collectives.is_joined()
    if may_search and not job.knows_host_inputs and not runs_with(on_host=[]):
        needed = streams.needed_on_the_host(job.batches, runs_with)
        job.keep_on_host([] if needed is None else needed)
        job = Job(spec)
    recorder_of(job, reference).record()
    return job
