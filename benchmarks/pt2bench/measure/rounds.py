"""The rounds that variants have run side by side, and the estimates that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass

from pt2bench.measure.groups import typical
from pt2bench.measure.intervals import Interval, across_groups
from pt2bench.measure.runner import Runner


@dataclass(frozen=True)
class Round:
    step_seconds: dict[Runner, float]
    """For each variant that finished it."""
    compile_seconds: dict[Runner, float | None]
    began: float
    ended: float

    @property
    def seconds(self) -> float:
        return self.ended - self.began


class Rounds(list[Round]):
    """Variants may join and leave, so any two are compared only over the rounds that they share."""

    def add(self, runners: Iterable[Runner], began: float, ended: float) -> None:
        """Record the round that these runners have just finished."""
        step_seconds = {}
        compile_seconds = {}
        for runner in runners:
            step_seconds[runner] = runner.measurements.timings[-1].step_seconds
            compile_seconds[runner] = runner.measurements.compile_seconds[-1]
        self.append(Round(step_seconds, compile_seconds, began, ended))

    def times(self, runner: Runner, beside: Runner | None = None) -> list[float]:
        """Return a runner's step times, in only those rounds that `beside` ran too."""
        needed = {runner, beside or runner}
        return [one.step_seconds[runner] for one in self if needed <= one.step_seconds.keys()]

    def ratios(self, above: Runner, below: Runner) -> list[float]:
        """Return the ratio of two step times in each round, in which the drift cancels."""
        pairs = zip(self.times(above, below), self.times(below, above), strict=True)
        return [upper / lower for upper, lower in pairs]

    def ratio(self, above: Runner, below: Runner, tail: float) -> Interval:
        """Estimate how many times as long `above` takes."""
        interval = across_groups(self.ratios(above, below), tail)
        if above is below:
            return interval
        return interval.allowing(above.measurements.stretch, below.measurements.stretch)

    def latency(self, runner: Runner, tail: float) -> Interval:
        """Estimate a runner's step time from its own rounds alone."""
        return across_groups(self.times(runner), tail).allowing(runner.measurements.stretch)

    def latencies(self, among: Iterable[Runner]) -> dict[Runner, float]:
        """Estimate step times that can be compared with each other.

        A variant that ran in fewer rounds met other drift, so it is placed by its ratio to the
        one that ran in most.
        """
        runners = [runner for runner in among if self.times(runner)]
        if not runners:
            return {}
        longest = max(runners, key=lambda runner: len(self.times(runner)))
        of_longest = typical(self.times(longest))
        latencies = {}
        for runner in runners:
            ratios = self.ratios(runner, longest)
            if ratios:
                latencies[runner] = of_longest * typical(ratios)
            else:
                latencies[runner] = typical(self.times(runner))
        return latencies
