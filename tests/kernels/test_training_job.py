"""What a real job does to a module: freezes it, saves it, wraps it and differentiates it."""

import copy
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pt2bench_kernels as kernels
from kernel_support import random_bags
from pt2bench_kernels import GAUC
from pt2bench_kernels import TableBatchedEmbeddingBag as Tables

FIXTURES = Path(__file__).parents[1] / "fixtures"
SHAPES = [(5, 3), (4, 2)]
BAGS = torch.tensor([1, 1, 4, 3]), torch.tensor([0, 3, 4])


def train(module, *more):
    (module(*BAGS, *more) * torch.ones(5, requires_grad=True)).sum().backward()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "freeze",
    [
        lambda tables: tables.requires_grad_(False),
        lambda tables: nn.Sequential(tables).requires_grad_(False),
        lambda tables: [one.requires_grad_(False) for one in tables.parameters()],
    ],
    ids=["itself", "its model", "its parameters"],
)
def test_a_frozen_table_stays_as_it_is_until_it_thaws(freeze, compiled):
    torch._dynamo.reset()
    tables = Tables(SHAPES, optimizer="adagrad")
    module = torch.compile(tables, backend="aot_eager", fullgraph=True) if compiled else tables
    scales = torch.ones(4, requires_grad=True)
    train(module, scales)
    before = copy.deepcopy(tables.state_dict())
    scales.grad = None
    freeze(tables)
    train(module, scales)
    torch.testing.assert_close(tables.state_dict(), before, rtol=0, atol=0)
    assert scales.grad[0] == pytest.approx(tables.tables()[0][1].sum().item())
    tables.requires_grad_(True)
    train(module, scales)
    assert not torch.equal(tables.weights, before["weights"])


@pytest.mark.parametrize("optimizer", [None, "sgd"])
@pytest.mark.parametrize("shapes", [[(64, 8), (128, 8)], [(96, 16)]])
def test_a_checkpoint_of_other_tables_is_refused_and_changes_nothing(shapes, optimizer):
    saved = Tables([(128, 8), (64, 8)], optimizer=optimizer, learning_rate=0.5).state_dict()
    module = Tables(shapes, optimizer=optimizer, learning_rate=0.25)
    before = module.weights.clone()
    for strict in (True, False):
        with pytest.raises(RuntimeError, match=r"has the tables \[\(128, 8\), \(64, 8\)\], but"):
            module.load_state_dict(saved, strict=strict)
    assert torch.equal(module.weights, before) and module.learning_rate == 0.25


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_resumed_job_goes_on_as_an_unbroken_one(tmp_path, device):
    unbroken = Tables(SHAPES, optimizer="adagrad")
    unbroken.learning_rate = 0.3
    train(unbroken)
    torch.save(unbroken.state_dict(), tmp_path / "file")
    resumed = Tables(SHAPES, optimizer="adagrad", device=device)
    resumed.load_state_dict(torch.load(tmp_path / "file"), assign=device == "meta")
    train(unbroken), train(resumed.to("cpu"))
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_fused_and_plain_tables_load_each_other():
    plain = Tables(SHAPES)
    fused = Tables(SHAPES, optimizer="sgd", learning_rate=0.5)
    plain.load_state_dict(fused.state_dict())
    fused.load_state_dict(plain.state_dict())
    assert torch.equal(plain.weights, fused.weights) and fused.learning_rate == 0.5


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(("version", "gauc"), [(1, math.nan), (2, 0.5), (3, 0.5)])
def test_checkpoints_of_each_version_train_on_as_they_did(whole, version, gauc):
    folder = FIXTURES / f"checkpoints-{version}"
    if whole:
        model = torch.load(folder / "module.pt", weights_only=False)
    else:
        tables = Tables(SHAPES, optimizer="adagrad", learning_rate=0.25, eps=1e-3)
        model = nn.ModuleDict({"tables": tables, "metric": GAUC()})
        model.load_state_dict(torch.load(folder / "state_dict.pt"))
    train(model["tables"])
    want = torch.load(folder / "one_step_later.pt")
    got = model.state_dict()
    torch.testing.assert_close({key: got[key] for key in want}, want)
    assert float(model["metric"].compute()) == pytest.approx(gauc, nan_ok=True)


def test_reset_parameters_sets_everything_after_to_empty():
    module = Tables(SHAPES, optimizer="adagrad", device="meta").to_empty(device="cpu")
    module.weights.fill_(torch.nan), module.momentum.fill_(torch.nan)
    module.reset_parameters()
    assert not module.momentum.any()
    train(module)
    assert module.weights.isfinite().all() and module.momentum.any()


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
@pytest.mark.parametrize("in_one_graph", [True, False])
def test_a_fused_table_called_twice_in_a_step(optimizer, in_one_graph):
    torch._dynamo.reset()
    eager = Tables(SHAPES, optimizer=optimizer, learning_rate=0.1)
    module = copy.deepcopy(eager)
    start = eager.weights.clone()

    def twice(tables, first, second):
        return (tables(*first) * tables(*second)).sum()

    compiling = torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    step, called = (compiling(twice), module) if in_one_graph else (twice, compiling(module))
    for batch in (3, 6):
        bags = random_bags(batch, [5, 4], batch), random_bags(batch + 1, [5, 4], batch)
        step(called, *bags).backward()
        twice(eager, *bags).backward()
    torch.testing.assert_close(module.weights, eager.weights)
    assert not torch.equal(start, eager.weights)


FUNCTIONS = {
    "sum": lambda x: kernels.embedding_bag(x, *BAGS),
    "max": lambda x: kernels.embedding_bag(x, *BAGS, mode="max"),
    "scales": lambda x: kernels.embedding_bag(torch.ones(5, 2), *BAGS, per_sample_weights=x[1:, 0]),
    "fused": lambda x: Tables(SHAPES, optimizer="sgd")(*BAGS, x[1:, 0]),
    "sequence": lambda x: kernels.embedding_sequence(x, *BAGS, 2),
    "to padded": lambda x: kernels.jagged_to_padded(x[1:], BAGS[1], 2),
    "to jagged": lambda x: kernels.padded_to_jagged(x[1:].view(2, 2, 3), BAGS[1], 4),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_forward_mode_is_refused(name):
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(FUNCTIONS[name], (torch.randn(5, 3),), (torch.ones(5, 3),))


def pooled_by_indexing(weight, scales, mode, padding_idx):
    ids = BAGS[0]
    bags = [slice(0, 3), slice(3, 4)]
    rows = weight[ids] * (1 if scales is None else scales[:, None])
    reduce = {"sum": torch.sum, "mean": torch.mean, "max": lambda x, dim: x.max(dim).values}[mode]
    return torch.stack([reduce(rows[bag][ids[bag] != (padding_idx or -1)], 0) for bag in bags])


@pytest.mark.parametrize("padding_idx", [None, 4])
@pytest.mark.parametrize("pooling", ["sum", "mean", "max", "weighted"])
def test_third_derivatives_match_plain_indexing(pooling, padding_idx):
    torch.manual_seed(0)
    mode = pooling.replace("weighted", "sum")
    weight = torch.randn(5, 3)
    scales = torch.randn(4) if pooling == "weighted" else None

    def ours(weight, scales, **options):
        return kernels.embedding_bag(weight, *BAGS, per_sample_weights=scales, **options)

    def derivatives(function, dtype):
        given = [
            x if x is None else x.to(dtype).detach().requires_grad_() for x in (weight, scales)
        ]
        found = [function(*given, mode=mode, padding_idx=padding_idx)]
        for _ in range(3):
            loss = sum(one.sin().sum() for one in found)
            found = torch.autograd.grad(
                loss, [x for x in given if x is not None], create_graph=True
            )
            yield [one.float() for one in found]

    got = derivatives(ours, torch.float32)
    want = derivatives(pooled_by_indexing, torch.float64)
    torch.testing.assert_close(list(got), list(want), rtol=1e-3, atol=1e-4)


def test_second_derivatives_of_a_sequence():
    def by_indexing(x):
        return F.pad(x[[1, 1, 3]], (0, 0, 0, 1)).view(2, 2, 3)

    point, direction = torch.randn(2, 5, 3)
    got, want = (
        torch.autograd.functional.hvp(lambda x, f=f: f(x).sin().sum(), point, direction)
        for f in (FUNCTIONS["sequence"], by_indexing)
    )
    torch.testing.assert_close(got, want)


def test_a_fused_backward_refuses_to_be_differentiated():
    module = Tables(SHAPES, optimizer="sgd")
    scales = torch.ones(4, requires_grad=True)
    before = module.weights.clone()
    with pytest.raises(RuntimeError, match="optimizer=None"):
        torch.autograd.grad(module(*BAGS, scales).square().sum(), scales, create_graph=True)
    assert torch.equal(module.weights, before)


GROUP = torch.tensor([0.1, 0.9]), torch.tensor([0, 1]), torch.tensor([2])


def test_the_metric_is_saved_and_only_loads_into_its_like():
    metric = GAUC()
    resumed = GAUC()
    metric.update(*GROUP)
    resumed.load_state_dict(metric.state_dict())
    resumed.update(1 - GROUP[0], *GROUP[1:])
    assert (metric.compute(), copy.deepcopy(resumed).half().compute()) == (1, 0.5)
    for other in (GAUC(2), GAUC(weighting="positives")):
        with pytest.raises(RuntimeError, match=r"has 1 task\(s\) and the weighting equal"):
            other.load_state_dict(metric.state_dict())


def test_the_metric_loses_no_update_between_threads():
    metric = GAUC()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: metric.update(*GROUP), range(1000)))
    sys.setswitchinterval(interval)
    assert metric.sums.tolist() == [[1000, 1000]]


RANK = """
import sys, pytest, torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from pt2bench_kernels import GAUC, TableBatchedEmbeddingBag, optim
rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[2], 2), rank=rank, world_size=2)

class Model(torch.nn.Module):
    def __init__(self, optimizer):
        super().__init__()
        self.tables = TableBatchedEmbeddingBag([(2, 1)], optimizer=optimizer, learning_rate=1)
        self.tables.tables()[0].zero_()
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self):
        return self.gain * self.tables(torch.tensor([rank]), torch.tensor([0, 1])).sum()

for wrap in (lambda model: model, torch.compile(backend="eager")):
    with pytest.raises(RuntimeError, match="optimizer=None"):
        DDP(wrap(Model("sgd")))()

sparse = Model(None)
optimizer = optim.SGD(sparse.tables)
with pytest.raises(RuntimeError, match="a torch optimizer"):
    DDP(sparse)()

plain = Model(None)
replicated = DDP(plain)
replicated().backward()
assert plain.tables.weights.grad.tolist() == [0.5, 0.5]

frozen = Model("sgd")
frozen.tables.requires_grad_(False)
local = Model("sgd")
DDP._set_params_and_buffers_to_ignore_for_model(local, ["tables.weights"])
for replicated in (DDP(frozen), DDP(local)):
    for _ in range(2):
        replicated().backward()
assert not frozen.tables.weights.any() and local.tables.weights[rank] == -2

metric = GAUC()
for _ in range(1 + 2 * rank):
    metric.update(torch.tensor([1.0 - rank, rank]), torch.tensor([0, 1]), torch.tensor([2]))
assert metric.compute() == metric.compute() == 0.75

# Each rank sees one class of the same user, and then only one rank has samples at all.
metric.reset()
metric.update(torch.tensor([0.2 + rank]), torch.tensor([rank]), group_ids=torch.tensor([7]))
assert metric.compute() == 1
metric.reset()
if rank:
    metric.update(torch.tensor([0.9, 0.1]), torch.tensor([0, 1]), group_ids=torch.tensor([7, 7]))
assert metric.compute() == 0
dist.destroy_process_group()
"""


def test_on_two_ranks_ddp_trains_rightly_or_refuses_and_the_metric_sums(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = [[sys.executable, "-c", RANK, rank, tmp_path / "store"] for rank in "01"]
    ranks = list(map(subprocess.Popen, commands))
    assert [rank.wait(timeout=120) for rank in ranks] == [0, 0]
