"""Times steps. The clock itself is `Device.seconds`, in environment/devices.py."""

from collections.abc import Sequence
from dataclasses import dataclass

from pt2bench.environment.devices import this_device
from pt2bench.scenario import Step
from pt2bench.worker import collectives
from pt2bench.worker.inputs import Input
from pt2bench.worker.waiting import Waiting


@dataclass(frozen=True)
class Timing:
    seconds: float
    """The mean time of one step."""
    waited: float
    """The share of the time in which a thread waited for a CPU, on the worst rank."""


def time_steps(
    step: Step, inputs: Sequence[Input], *, first: int, steps: int, warm_up: int
) -> Timing:
    """Time `steps` steps from batch `first`, after `warm_up` steps on the batches before it."""
    total_seconds(step, inputs, first=first - warm_up, steps=warm_up)
    waiting = Waiting()
    collectives.barrier()
    total = total_seconds(step, inputs, first=first, steps=steps)
    waited = collectives.largest(waiting.share())
    return Timing(seconds=total / steps, waited=waited)


def total_seconds(step: Step, inputs: Sequence[Input], *, first: int, steps: int) -> float:
    """Return the time that `steps` steps take from batch `first`. The stream wraps around."""
    device = this_device()
    chosen = [inputs[index % len(inputs)] for index in range(first, first + steps)]
    if any(given.gets_changed for given in chosen):
        # The step changes its batch. Restoring that is not timed, so each step has its own clock.
        return sum(device.seconds(step, [given.restored()]) for given in chosen)
    return device.seconds(step, [given.batch for given in chosen])
