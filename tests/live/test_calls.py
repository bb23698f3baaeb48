"""The calls that take live objects: their arguments, what they store, and their kept pool."""

import copy
import dataclasses
import json
import os
import signal
import subprocess
import sys
import threading
from unittest import mock

import psutil
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pt2bench
from pt2bench import InputError
from pt2bench.jobs.live.inputs import calls_in
from pt2bench.live import model as live_model
from pt2bench.processes import kept_pool
from pt2bench.results.store import FINISHED, read_runs
from tune_support import try_only

X = torch.arange(8.0).reshape(2, 4)
SMALL = {"preset": "smoke", "processes": 2, "threads": 1}
ENTRIES = {"mine": torch.relu}


@pytest.mark.parametrize(
    ("given", "calls"),
    [
        (X, [(X,)]),
        ((X, 2), [(X, 2)]),
        ({"x": X}, [{"x": X}]),
        ((), [()]),
        ([[X, 2], {"x": X}], [(X, 2), {"x": X}]),
        (((X,), (X,)), [(X,), (X,)]),
    ],
)
def test_the_forms_of_inputs(given, calls):
    assert calls_in(given) == calls


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pt2bench.compare([torch.relu], X), "takes a dict of names and functions"),
        (lambda: pt2bench.compare({"a": X}, X), "entry 'a' is a Tensor, which cannot be called"),
        (lambda: pt2bench.compare(ENTRIES, [X, X]), r"input 1 is a Tensor. Write \[\(x, w\)\]"),
        (lambda: pt2bench.compare(ENTRIES, iter([(X,)])), "not a list_iterator"),
        (lambda: pt2bench.compare(ENTRIES, []), "inputs= is empty"),
        (lambda: pt2bench.compare(ENTRIES, X, threads=0), "threads must be at least 1"),
        (lambda: pt2bench.compare(ENTRIES, X, profile=True), "it needs results="),
        (lambda: pt2bench.run(nn.ReLU()), "pass a module as model="),
        (lambda: pt2bench.run(model=nn.ReLU(), threads=1), "a live model needs inputs="),
        (lambda: pt2bench.run(model=F.relu, inputs=X, threads=1), "use pt2bench.compare"),
        (lambda: pt2bench.run(model=nn.ReLU(), inputs=X, resume=True), "cannot be resumed"),
        (lambda: pt2bench.run(model="a.py:f", loss=F.mse_loss), "only if model= is an nn.Module"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_stored_comparison_names_its_rows_by_what_was_measured(quickly, tmp_path):
    def scaled(factor):
        return {"mine": lambda x: factor * x}

    cases = [quickly(scaled(factor), X, results=tmp_path)["mine"].case for factor in (2, 2, 3)]
    assert cases[0] == cases[1] != cases[2]
    assert cases[0].startswith("float32[2,4] #")

    named = quickly(scaled(2), X, results=tmp_path, name="test_it[n=2]", profile=True)["mine"]
    assert (named.case, named.params) == ("test_it[n=2]", {"inputs": "float32[2,4]"})
    run = read_runs(tmp_path)[-1]
    assert f"live:{__name__}" in run.manifest.sources
    assert list(run.folder.rglob("*.trace.json"))
    stored = "".join(file.read_text() for file in run.folder.iterdir() if file.is_file())
    assert kept_pool._kept.pool.scratch.name not in stored

    (run.folder / FINISHED).unlink()
    with pytest.raises(InputError, match="it measured live objects"):
        pt2bench.run(results=tmp_path, resume=True)


def test_a_model_trains_with_its_own_loss_and_optimizer(tmp_path):
    net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    groups = [{"params": net[0].parameters(), "lr": 0.25}, {"params": net[1].parameters()}]
    optimizer = torch.optim.Adam(groups, lr=1e-4, betas=(0.5, 0.75))
    torch.optim.lr_scheduler.StepLR(optimizer, 10)
    net(X).sum().backward()
    optimizer.step()
    before = copy.deepcopy(net.state_dict())
    first_moment = optimizer.state[net[0].bias]["exp_avg"].tolist()

    def require_the_callers_state(optimizer, *_):
        assert [group["lr"] for group in optimizer.param_groups] == [0.25, 1e-4]
        assert optimizer.param_groups[0]["betas"] == (0.5, 0.75)
        state = optimizer.state[net[0].bias]
        assert state["step"] > 1 or state["exp_avg"].tolist() == first_moment
        assert net[0].bias.grad is not None  # This is the worker's copy.

    optimizer.register_step_pre_hook(require_the_callers_state)
    frame = pt2bench.run(
        model=torch.compile(net, backend="eager"),
        inputs=[(X, torch.ones(2, 1))],
        loss=lambda output, target: F.mse_loss(output, target) + net[0].weight.square().sum(),
        optimizer=optimizer,
        variants=["eager", "per-linear"],
        backend="eager",
        results=tmp_path,
        **SMALL,
    )
    assert list(frame.status) == ["ok", "ok"], list(frame.reason)
    params = read_runs(tmp_path)[0].rows[0].params
    assert params["model"].startswith("<live>:Sequential-")
    assert params["optimizer"].startswith("<live>:Adam-")
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


def test_an_optimizers_state_follows_a_change_of_dtype():
    net = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(net.parameters())
    net(X).sum().backward()
    optimizer.step()
    parts = {"model": net, "inputs": [], "optimizer": optimizer}
    parcel = mock.Mock(load=lambda part, shared=None: parts[part])
    with mock.patch.object(live_model, "opened", lambda: parcel):
        live_model.function_for("factory")()
        net.to(torch.bfloat16)
        state = live_model.function_for("optimizer")(net).state[net.bias]
    assert (state["exp_avg"].dtype, state["step"].dtype) == (torch.bfloat16, torch.float32)


def test_a_live_model_is_tuned(tmp_path, monkeypatch):
    try_only(monkeypatch, proposals=1, measuring_starts=True)
    frame = pt2bench.tune(
        nn.Linear(4, 4), X, name="mine", backend="eager", budget=600, results=tmp_path, **SMALL
    )
    assert any("start_s" in extra for extra in frame.extra)
    assert {"eager", "whole"} <= set(frame.variant[frame.status == "ok"])
    assert read_runs(tmp_path)[0].rows[0].params["model"] == "<live>:mine"


def test_a_scenario_object_runs_with_its_flags(tmp_path):
    @dataclasses.dataclass
    class Case:
        width: int = 4

    scenario = pt2bench.Scenario("doubling", Case)
    compiled = torch.compile(nn.Identity(), backend="eager")  # Only one variant holds it.
    scenario.batches(lambda case: [torch.randn(case.width)])
    scenario.baseline(lambda case: lambda x: 2 * x, name="product")
    scenario.variant(lambda case: lambda x: compiled._orig_mod(x) * case.width, name="by-width")
    frame = pt2bench.run(scenario, width=3, results=tmp_path, **SMALL)
    assert dict(zip(frame.variant, frame.status, strict=True)) == {
        "product": "ok",
        "by-width": "wrong",
    }
    assert set(frame.case) == {"width=3"}


def server():
    return psutil.Process(kept_pool._kept.pool._servers[False].pid)


def test_the_server_is_kept_between_calls_and_from_thread_to_thread(quickly):
    quickly(ENTRIES, X)
    first = server()
    found = {}
    thread = threading.Thread(target=lambda: found.update(quickly(ENTRIES, X)))
    thread.start()
    thread.join()
    assert found["mine"].status == "ok"
    assert server() == first
    assert first.children() == []
    assert not (kept_pool._kept.pool.scratch / "parcel").exists()


def test_a_pool_is_replaced_when_it_is_stale(monkeypatch):
    def borrow():
        with kept_pool.borrowed("cpu", 1) as pool:
            return pool

    monkeypatch.setattr(kept_pool, "_kept", None)
    monkeypatch.setattr(kept_pool, "WorkerPool", lambda *_: mock.MagicMock(is_alive=True))
    first = borrow()
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "another")
    assert borrow() is first

    monkeypatch.setenv("LIVE_TEST_VARIABLE", "1")
    second = borrow()
    assert second is not first and first.__exit__.called

    second.is_alive = False
    third = borrow()
    assert third is not second

    with pytest.raises(KeyboardInterrupt), kept_pool.borrowed("cpu", 1):
        raise KeyboardInterrupt
    assert third.__exit__.called

    of_a_thread = []
    thread = threading.Thread(target=lambda: of_a_thread.append(borrow()))
    thread.start()
    thread.join()
    assert borrow() is not of_a_thread[0]


SESSION = """
import json, os, signal, sys, threading
import numpy as np
import pt2bench
from pt2bench.processes import kept_pool

def race(entry=lambda x: x + x):
    entries = {"product": lambda x: 2 * x, "sum": entry}
    result = pt2bench.compare(entries, np.arange(9.0), preset="smoke", processes=2, threads=1)
    assert list(result.rows.status) == ["ok", "ok"]
    return kept_pool._kept.pool._servers[False].pid

first = race()
if os.fork() == 0:
    sys.exit()
os.wait()
assert race() == first
caller = os.getpid()
try:
    race(lambda x: os.kill(caller, signal.SIGINT) or threading.Event().wait())
except KeyboardInterrupt:
    second = race()
print(json.dumps([first, second, "torch" in sys.modules]))
"""


@pytest.mark.slow
def test_a_session_without_torch_survives_a_fork_and_ctrl_c_and_leaves_nothing(tmp_path):
    done = subprocess.run(
        [sys.executable, "-"],
        input=SESSION,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.returncode == 0, done.stderr
    first, second, has_torch = json.loads(done.stdout)
    assert first != second
    assert not has_torch
    assert not psutil.pid_exists(first) and not psutil.pid_exists(second)
    assert [file for file in tmp_path.iterdir() if "torchinductor" not in file.name] == []
