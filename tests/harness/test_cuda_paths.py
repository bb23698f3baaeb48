"""The GPU's code paths, as far as stand-ins for the device can take them."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import pt2bench
from pt2bench import InputError
from pt2bench.environment import torch_private
from pt2bench.environment.devices import DEVICES, Cuda, Device
from pt2bench.measure.plan import make_plan
from pt2bench.measure.request import Request
from pt2bench.registry import import_file
from pt2bench.worker import cuda_graphs
from support import PLANTED, ROOT, by_variant, run_rows

GIB = 1 << 30


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real driver is loaded")
def test_our_launches_are_those_that_triton_itself_would_make():
    path = os.pathsep.join([str(ROOT / "tools"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": path}
    output = subprocess.check_output([sys.executable, PLANTED / "launches.py"], env=environment)
    found = json.loads(output)
    assert len(found["larger"]) == 6 and found["larger"] == found["by triton"]
    again, larger, unaligned = ([x[3] for x in found[k]] for k in ("again", "larger", "unaligned"))
    assert again == larger  # No size is compiled in.
    assert [a == b for a, b in zip(larger, unaligned, strict=True)] == [False] * 3 + [True] * 3
    assert len({launch[3] for launch in found["tuned"]}) == 5 + 5  # The lookup's choices.
    assert [count > 0 for count in found["barriers"]] == [False, True] * 2


def test_steps_are_marked_and_queued_and_waited_for_once():
    calls, cuda = [], Cuda()
    with (
        mock.patch("torch.cuda.synchronize", lambda: calls.append("wait")),
        mock.patch("torch.compiler.cudagraph_mark_step_begin", lambda: calls.append("mark")),
    ):
        cuda.seconds(cuda.stepping(calls.append), [1, 2])
    assert calls == ["wait", "mark", 1, "mark", 2, "wait"]


def test_host_time_leaves_out_the_wait_and_device_time_counts_overlap_once(monkeypatch):
    now = [0.0]

    def taking(seconds):
        return lambda: now.append(now[-1] + seconds)

    def event(start, end, kind="CUDA", annotation=False):
        facts = {"start_ns": start, "end_ns": end, "is_user_annotation": annotation}
        facts["device_type"] = getattr(torch.autograd.DeviceType, kind)
        return SimpleNamespace(**{name: lambda v=value: v for name, value in facts.items()})

    events = [
        event(0, 900, "CPU"),
        event(0, 900, annotation=True),
        event(100, 400),
        event(300, 500),
    ]
    monkeypatch.setattr(torch_private, "profiler_events", lambda profile: events)
    monkeypatch.setattr("torch.profiler.profile", mock.MagicMock())
    monkeypatch.setattr("torch.cuda.synchronize", taking(100))
    monkeypatch.setattr("pt2bench.environment.devices.perf_counter", lambda: now[-1])
    found = Cuda().split_seconds(lambda: [taking(1), taking(3)])
    assert found == {"host_s": 2, "device_s": pytest.approx(400e-9)}


def test_a_replays_peak_is_its_graphs_pool():
    segments = [{"total_size": 5, "segment_pool_id": pool} for pool in ((0, 0), (0, 1), (0, 1))]
    readings = {"memory_allocated": 7, "max_memory_allocated": 7, "memory_snapshot": segments}
    fakes = {name: mock.Mock(return_value=value) for name, value in readings.items()}
    with mock.patch.multiple("torch.cuda", reset_peak_memory_stats=mock.Mock(), **fakes):
        assert Cuda().peak_bytes([lambda: None]) == 10


def test_eager_code_is_charged_for_the_work_space_that_a_graphs_pool_holds(monkeypatch):
    held = {"work space": 32}  # Left from the steps before.
    monkeypatch.setattr(torch_private, "free_blas_workspaces", held.clear)
    fakes = {"memory_snapshot": list, "reset_peak_memory_stats": mock.Mock()}
    fakes["memory_allocated"] = fakes["max_memory_allocated"] = lambda: sum(held.values())
    with mock.patch.multiple("torch.cuda", **fakes):
        assert Cuda().peak_bytes([lambda: held.update({"work space": 32, "output": 4})]) == 36


def test_reduce_overhead_on_a_cpu_is_a_fallback(tmp_path):
    model = tmp_path / "tiny.py"
    model.write_text("import torch\nbuild = lambda: (torch.nn.Flatten(), [(torch.ones(2, 2, 2),)])")
    options = (
        "--model",
        f"{model}:build",
        "--variant",
        "eager",
        "--variant",
        "whole",
        "--compile-mode",
    )
    rows = run_rows(tmp_path / "results", *options, "reduce-overhead,max-autotune")
    assert {row["status"] for row in by_variant(rows, compile_mode="max-autotune").values()} == {
        "ok"
    }
    asked = by_variant(rows, compile_mode="reduce-overhead")
    assert (asked["eager"]["status"], asked["whole"]["status"]) == ("ok", "fallback")
    assert "CUDA graphs" in asked["whole"]["reason"]


def test_skipped_graphs_and_steps_without_a_replay_are_named(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "this_device", Cuda)
    torch_private.start_counting_compiles()
    skips, compiled = cuda_graphs.Skips(), torch.compile(torch.sin, mode="reduce-overhead")
    assert skips.fallbacks([True, True]) == []
    assert skips.fallbacks([True, False]) == ["1 of 2 batches replayed no CUDA graph"]
    torch._inductor.cudagraph_utils.log_cudagraph_skip_and_bump_counter("mutated inputs")
    assert skips.fallbacks([True]) == ["CUDA graphs were skipped 1 time(s)", "mutated inputs"]
    del compiled


def plan_with(free, *arguments, **options):
    with mock.patch.object(DEVICES["cuda"], "free_bytes", lambda: free):
        return make_plan(Request(*arguments, device="cuda", **options))


def test_the_float64_reference_must_fit_on_the_gpu():
    titan = {"preset": "full", "cases": ["titan-debug mode=train"]}
    assert plan_with(78 * GIB, ["compile-granularity"], **titan)
    with pytest.raises(InputError, match=r"needs about 4\d.* GiB for its reference"):
        plan_with(38 * GIB, ["compile-granularity"], **titan)


def test_each_stopped_variant_holds_its_own_tables_and_context():
    default = {"cases": ["fbgemm-default"]}  # 1.5 GiB of tables.
    assert plan_with(6 * GIB, ["jagged-embedding"], variants=["aten", "triton"], **default)
    with pytest.raises(InputError, match=r"for 5 variant"):
        plan_with(8 * GIB, ["jagged-embedding"], **default)


@pytest.mark.parametrize(("own", "is_crowded"), [(10 * GIB, True), (79 * GIB, False)])
def test_running_out_of_gpu_memory_is_blamed_on_whoever_holds_it(own, is_crowded):
    fakes = {"mem_get_info": lambda: (GIB // 2, 80 * GIB), "memory_reserved": lambda: own}
    with mock.patch.multiple("torch.cuda", **fakes):
        assert bool(Cuda().explain_out_of_memory(torch.OutOfMemoryError())) == is_crowded
        assert Cuda().explain_out_of_memory(ValueError()) is None


@pytest.mark.slow
def test_a_device_that_does_not_survive_a_fork_gets_fresh_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "survives_fork", False)
    options = {"variants": ["jagged", "jagged-compiled"], "backend": "eager", "processes": 3}
    rows = pt2bench.run("gauc", preset="smoke", threads=1, results=tmp_path, **options)
    assert list(rows["status"]) == ["ok", "ok"]


def test_make_gpu_goes_on_after_a_failure_and_a_hang(tmp_path, monkeypatch):
    script = import_file(str(ROOT / "tools" / "gpu_run.py"))
    for name in ("carried", "numpy"):
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", f"print('the carried {name}')")
    codes = {"fails": "exit(3)", "hangs": "while 1: pass", "last": "import carried, numpy"}
    steps = [
        (name, 1 if name == "hangs" else 30, [sys.executable, "-c", c]) for name, c in codes.items()
    ]
    monkeypatch.setattr(script, "steps", lambda *_: list(steps))
    options = ["--device", "cpu", "--wheels", str(tmp_path), "--out", str(tmp_path / "out")]
    monkeypatch.setattr(sys, "argv", ["gpu_run.py", *options])
    assert script.main() == 1
    (archive,) = (tmp_path / "out").iterdir()
    with tarfile.open(archive) as tar:
        files = {
            m.name.rpartition("/")[2]: tar.extractfile(m).read().decode() for m in tar if m.isfile()
        }
    assert files["last.log"] == "the carried carried\n"
    for words in ("rehearsal", "fails: failed with status 3", "hangs: ran out of time", "last: ok"):
        assert words in files["summary.txt"]
