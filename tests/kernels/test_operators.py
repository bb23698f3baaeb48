"""The kernels as torch operators: opcheck, and one graph whatever the lengths."""

import copy

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import pt2bench_kernels as kernels
from kernel_support import random_bags
from pt2bench.environment import torch_private
from pt2bench.scenarios.gauc import steps
from pt2bench.scenarios.gauc.case import Case
from pt2bench_kernels.torch_forms import jagged_gauc  # noqa: F401  It registers an operator.


def operator_inputs():
    ids, offsets = random_bags(0, [8, 8], 3)
    lookup = (ids, offsets, torch.rand(len(ids)), [8, 8], [4, 4])
    scores = torch.rand(2, len(ids))
    labels = torch.randint(2, (2, len(ids)))

    def leaf(*shape):
        return torch.randn(shape, requires_grad=True)

    routed = (*lookup, "2 0:1:sum:trains 1:1:sum:trains 1:0:sum:trains", 3, "auto")
    tables = [torch.randn(8, 4), torch.randn(8, 4)]
    wide = torch.randn(3, 12)
    codes = kernels.QuantizedTableBatchedEmbeddingBag.from_float(tables).weights
    qkv = (leaf(len(ids), 2, 4), leaf(len(ids), 2, 4), leaf(len(ids), 2, 3))
    sequences = (offsets, offsets.diff() // 2, torch.tensor(1.0))
    return {
        "jagged_attention": (*qkv, *sequences, "softmax", True, None, 2, "auto"),
        "sum_bags": ([leaf(8, 4), leaf(8, 4)], ids, offsets, leaf(len(ids)), *routed[3:]),
        "sum_trained_bags": (tables, torch.tensor(0), True, *routed),
        "sum_quantized_bags": ([codes], *routed, 8),
        "max_bags": (tables, True, *routed),
        "hand_over_gradient_": (torch.tensor(0), torch.tensor(0), wide, *routed),
        "table_gradients": (tables, leaf(3, 12), *routed),
        "sample_gradient": (tables, leaf(3, 12), *routed),
        "padded_lookup": (leaf(8, 2), ids, offsets, 3, "auto"),
        "gauc_sums_by_id": (scores, labels, ids, None, "equal", "auto"),
        "jagged_to_padded": (leaf(len(ids), 2), offsets, 3, 0.0, "auto"),
        "padded_to_jagged": (leaf(6, 3, 2), offsets, len(ids), "auto"),
        "gauc_sums": (scores, labels, offsets.diff(), None, "equal", "auto"),
        "order_in_groups": (scores, torch.repeat_interleave(offsets.diff())),
    }


@pytest.mark.parametrize("name", operator_inputs())
def test_opcheck(name):
    operator = getattr(torch.ops.pt2bench, name)
    options = {}
    if name == "sum_trained_bags":  # It returns an address, which differs for a copy of its input.
        options["test_utils"] = ("test_schema", "test_autograd_registration", "test_faketensor")
    outcome = torch.library.opcheck(operator, operator_inputs()[name], **options)
    assert set(outcome.values()) == {"SUCCESS"}


def test_tracers_and_the_profiler_see_the_operator_that_a_plain_call_skips():
    table = torch.randn(8, 4)
    (ids, offsets) = random_bags(0, [8], 3)

    def lookup(table):
        return kernels.embedding_bag(table, ids, offsets)

    assert torch.equal(make_fx(lookup)(table)(2 * table), 2 * lookup(table))
    assert torch.equal(torch.vmap(lambda x: x + lookup(table))(torch.zeros(1))[0], lookup(table))
    assert torch.equal(lookup(table._neg_view()), -lookup(table))
    with torch.profiler.profile() as profile:
        lookup(table)
    assert "pt2bench::sum_bags" in {event.name for event in profile.events()}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    torch_private.start_counting_compiles()


def one_graph(function, backend):
    return torch.compile(function, backend=backend, fullgraph=True, dynamic=True)


def test_every_function_in_one_graph():
    def everything(weight, ids, offsets, labels):
        padded = kernels.embedding_sequence(weight, ids, offsets, 4)
        rows = kernels.padded_to_jagged(padded, offsets, ids.shape[0])
        pooled = kernels.embedding_bag(weight, ids, offsets, per_sample_weights=rows[:, 0])
        for mode in ("mean", "max"):
            pooled += kernels.embedding_bag(weight, ids, offsets, mode=mode, padding_idx=-1)
        by_id = kernels.gauc(rows[:, 1], labels, group_ids=ids // 7)
        return pooled, by_id, kernels.gauc(rows[:, 1], labels, offsets.diff())

    compiled = one_graph(everything, "aot_eager")
    weight = torch.randn(50, 6, requires_grad=True)
    for batch in (7, 12, 30_000):
        ids, offsets = random_bags(batch, [50], batch)
        got, want = (f(weight, ids, offsets, ids % 2) for f in (compiled, everything))
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(x[0].sum(), weight) for x in (got, want)))
    assert torch_private.graph_count() == 1


@pytest.mark.parametrize("kind", [int, float, torch.tensor])
def test_attention_is_one_graph_though_its_divisor_follows_the_batch(kind):
    def both(rows, offsets, targets, divisor, window):
        options = {"activation": "silu", "divisor": divisor, "num_targets": targets}
        rows = kernels.jagged_attention(rows, rows, rows, offsets, window=window, **options)
        return kernels.jagged_attention(rows, rows, rows, offsets)

    compiled = one_graph(both, "aot_eager")
    for batch in (7, 12, 300):
        ids, offsets = random_bags(batch, [50], batch, longest=batch)
        rows = torch.randn(len(ids), 2, 5, requires_grad=True)
        given = (rows, offsets, offsets.diff() // 3, kind(batch + 4), batch + 9)
        got, want = compiled(*given), both(*given)
        assert torch.equal(got, want)
        assert torch.equal(*(torch.autograd.grad(x.sum(), rows)[0] for x in (got, want)))
    assert torch_private.graph_count() == 1


@pytest.mark.parametrize(("optimizer", "backend"), [("sgd", "aot_eager"), ("adagrad", "inductor")])
def test_the_fused_update_survives_compile_and_a_schedule(optimizer, backend):
    eager = kernels.TableBatchedEmbeddingBag([(9000, 8), (20, 4)], optimizer=optimizer)
    module = copy.deepcopy(eager)
    start = eager.weights.clone()
    compiled = one_graph(module, backend)
    for batch in (5, 9, 14):
        inputs = random_bags(batch, [9000, 20], batch)
        eager.learning_rate = module.learning_rate = 1 / batch
        with torch.profiler.profile(profile_memory=True) as profile:
            compiled(*inputs).square().sum().backward()
        eager(*inputs).square().sum().backward()
    assert torch.equal(module.weights, eager.weights) and not torch.equal(start, eager.weights)
    assert torch_private.graph_count() == 1
    if backend == "inductor":  # The update is in place, with no copy of the tables.
        assert max(event.cpu_memory_usage for event in profile.events()) < start.nbytes


@pytest.mark.slow
def test_jagged_compiled_meets_no_size_guard():
    step = steps.jagged_compiled(Case())
    for lengths in ([5, 9, 3], [40_000, 7], [6], [2] * 5000):
        scores = torch.rand(1, sum(lengths))
        labels = torch.arange(sum(lengths))[None] % 2.0
        batch = (scores, labels, torch.tensor(lengths), None)
        torch.testing.assert_close(step((*batch, None)), kernels.gauc(*batch))
    assert torch_private.graph_count() == 1
