"""A sum over two ranks, and a variant that is wrong on the second alone."""

from dataclasses import dataclass

from pt2bench import Scenario


@dataclass(frozen=True)
class Case:
    world_size: int = 2


scenario = Scenario("two-ranks", Case)


@scenario.batches
def batches(case):
    return [1.0, 2.0]


@scenario.baseline
def summed(case):
    import torch
    import torch.distributed as dist

    def step(x):
        total = torch.tensor(x)
        dist.all_reduce(total)
        assert total == 2 * x
        return total

    return step


@scenario.variant
def plus_rank(case):
    import torch.distributed as dist

    step = summed(case)
    return lambda x: step(x) + dist.get_rank()
