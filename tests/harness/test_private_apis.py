"""Fails when a private API that the harness leans on has moved."""

import pytest
import torch

from pt2bench.environment import toolchain, torch_private, torchrec_private


def test_compile_records():
    torch._dynamo.reset()
    torch_private.start_counting_compiles()
    layer = torch.nn.Linear(2, 2)
    compiled = torch.compile(layer, backend="eager", dynamic=False)
    for rows in (2, 3):
        compiled(torch.ones(rows, 2))
    first, second = torch_private.compile_attempts()
    assert first.start_s < first.end_s <= second.start_s and not first.failure
    assert first.recompile_reason is None and "size mismatch" in second.recompile_reason
    assert "test_private_apis.py" in second.frame
    assert (torch_private.graph_count(), torch_private.recompile_limit()) == (2, 8)
    assert any(module is layer for module in torch_private.compiled_modules())


def test_compile_is_found_and_taken_off_however_it_was_put_on():
    model = torch.nn.Sequential(*(layers := [torch.nn.Linear(2, 2) for _ in range(3)]))
    model[0] = torch.compile(layers[0], backend="eager")
    layers[1].compile(backend="eager")
    layers[2].forward = torch.compile(layers[2].forward, backend="eager")
    found = torch_private.compiled_modules()
    for layer in layers:
        code, variable, _ = torch_private.what_is_compiled(found[layer])
        assert variable in code.co_freevars
    del found
    assert list(torch_private.uncompiled(model)) == layers
    assert not {layers[1], layers[2]} & torch_private.compiled_modules().keys()


def test_an_operators_schema_says_whether_it_mutates():
    aten = torch.ops.aten
    assert torch_private.mutates(aten.add_.Tensor) and not torch_private.mutates(aten.add.Tensor)


def test_profiler_events():
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.empty(100, dtype=torch.uint8)
    events = torch_private.profiler_events(profile)
    assert [event.nbytes() for event in events if event.name() == "[memory]"] == [100, -100]


def test_torchrecs_gauc_and_tracing_helper():
    torchrec = pytest.importorskip("torchrec")
    states, value = torchrec_private.gauc_functions()
    labels, scores = torch.tensor([[0.0, 1.0]]), torch.tensor([[0.1, 0.9]])
    assert value(states(labels, scores, torch.ones(1, 2), torch.tensor([2]))) == pytest.approx(1)
    sparse = torchrec.KeyedJaggedTensor(["a"], torch.tensor([1, 2]), lengths=torch.tensor([2]))
    assert torchrec_private.with_unbacked_lengths(sparse).values()._dynamo_unbacked_indices == {0}


def test_the_fork_servers_warm_up_runs_no_autograd(monkeypatch):
    # In a CUDA build of torch, that would break autograd in every worker.
    monkeypatch.setattr(torch.autograd, "_engine_run_backward", None)
    assert toolchain.warm_up("aot_eager", "cpu") is None
