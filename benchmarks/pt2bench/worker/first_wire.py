"""The `sample` request of wire version 1, which `ab` uses on both sides if either is that old.

It must time just as that release does, or the two sides would not be on equal terms.
"""

import gc
import itertools
import math
import os
import time

from pt2bench.worker import collectives
from pt2bench.worker.trial import Trial

SAMPLE_SECONDS = 0.008
REWARM_BELOW_SECONDS = 0.05


class Sampler:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.turns = itertools.count(collectives.rank())
        gc.collect()
        start, batches = time.perf_counter(), len(trial.job.batches)
        trial.timed(0, batches)
        elapsed = collectives.largest(time.perf_counter() - start)
        self.steps = batches * math.ceil(SAMPLE_SECONDS / max(elapsed, 1e-6))
        self.warm_up = int(elapsed / batches < REWARM_BELOW_SECONDS)

    def sample(self) -> float | None:
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {sorted(allowed)[next(self.turns) % len(allowed)]})
        os.sched_setaffinity(0, allowed)
        timing = self.trial.timed(0, self.steps, self.warm_up)
        return timing.seconds if timing else None
