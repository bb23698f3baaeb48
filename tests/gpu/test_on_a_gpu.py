"""What only a GPU can show. The kernels' own tests also run there, for the triton back end."""

import copy
import subprocess
import sys

import pytest
import torch

import pt2bench_kernels as kernels
from kernel_support import random_bags
from support import by_variant, run_rows

pytestmark = pytest.mark.gpu
TABLES = [(50, 8), (900, 128)]


def trained():
    return kernels.TableBatchedEmbeddingBag(TABLES, optimizer="adagrad", device="cuda")


def bags(seed=0):
    return random_bags(seed, [rows for rows, _ in TABLES], 9, longest=400, device="cuda")


def test_nothing_waits_for_the_gpu():
    module, (ids, offsets), values = trained(), bags(), []
    try:
        for mode in ("default", "error"):  # The first round tunes and copies the layout.
            torch.cuda.set_sync_debug_mode(mode)
            module(ids, offsets).sum().backward()
            values.append(kernels.gauc(ids.float(), ids % 2, offsets.diff()))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(*values)


def test_a_cuda_graph_captures_a_training_step_and_replays_it_on_new_ids():
    plain, (ids, offsets) = trained(), bags()
    captured, graph = copy.deepcopy(plain), torch.cuda.CUDAGraph()
    for module in (plain, captured):
        module(ids, offsets).square().sum().backward()
    with torch.cuda.graph(graph):
        captured(ids, offsets).square().sum().backward()
    for rate in (0.5, 0.25):
        plain.learning_rate = captured.learning_rate = rate
        ids.copy_(torch.randint_like(ids, 50))
        graph.replay()
        plain(ids, offsets).square().sum().backward()
    assert torch.equal(plain.weights, captured.weights)


def test_an_optimizer_is_captured_only_with_a_rate_that_can_change():
    tables, (ids, offsets) = kernels.TableBatchedEmbeddingBag(TABLES, device="cuda"), bags()
    optimizer = kernels.optim.SGD(tables, lr=0.1)
    tables(ids, offsets).sum().backward()
    optimizer.step()
    with (
        pytest.raises(RuntimeError, match="lr as a tensor"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        optimizer.step()
    rate = optimizer.param_groups[0]["lr"] = torch.tensor(0.1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        optimizer.step()
    before = tables.weights.clone()
    rate.zero_()
    graph.replay()
    assert torch.equal(tables.weights, before)
    rate.fill_(0.1)
    graph.replay()
    assert not torch.equal(tables.weights, before)


def test_the_lookup_runs_under_reduce_overhead():
    module = kernels.TableBatchedEmbeddingBag([(50, 24), (900, 4)], device="cuda")
    compiled, inputs = torch.compile(module, mode="reduce-overhead", fullgraph=True), bags()
    with torch.no_grad():
        results = [compiled(*inputs).clone() for _ in range(4)]
        assert all(torch.equal(result, module(*inputs)) for result in results)


def test_every_tuning_choice_gives_the_same_bits(monkeypatch):
    from pt2bench_kernels.gpu import launch, lookup

    module, inputs, results = trained().requires_grad_(False), bags(), []
    for choice in lookup._tuning(128, 4).choices:
        monkeypatch.setattr(lookup, "_tuning", lambda *_, one=choice: launch.Tuning("width", one))
        results.append(module(*inputs))
    assert all(torch.equal(results[0], other) for other in results)


@pytest.mark.parametrize(
    ("bag", "cause"), [("[9], [0, 1]", "out of range"), ("[1], [0, 2]", "end at")]
)
def test_bad_input_is_named_by_the_gpu(bag, cause):
    code = (
        "import torch, pt2bench_kernels as k; torch.set_default_device('cuda');"
        f"print(k.embedding_bag(torch.ones(4, 2), *map(torch.tensor, ({bag}))))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode and cause in done.stdout + done.stderr


def test_the_layout_scenario(tmp_path):
    (row,) = run_rows(tmp_path, "jagged-layout", "--device", "cuda", "--variant", "triton")
    assert row["status"] == "ok" and row["extra"]["host_s"] > 0 < row["extra"]["device_s"]


def test_a_replayed_graph_is_ok_and_has_a_peak(tmp_path):
    options = ("--device", "cuda", "--compile-mode", "reduce-overhead", "--variant", "whole")
    row = by_variant(run_rows(tmp_path, "compile-granularity", *options))["whole"]
    assert row["status"] == "ok" and row["peak_bytes"] >= 2 * 16 * 256 * 4  # The logits.
