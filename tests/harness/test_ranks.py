import json
import os
import socket
import subprocess
import sys

import pytest

import pt2bench
from pt2bench.processes.replies import merge
from pt2bench.protocol import Counts, Finished, Response
from support import PLANTED, SMALL, by_variant, marked_processes, run_rows, statuses

OPTIONS = [PLANTED / "ranks.py", "--timeout", "8"]


def assert_the_worst_rank_counts(rows):
    assert statuses(rows) == {
        "fine": "ok",
        "slow-and-big": "ok",
        "wrong": "wrong",
        "dies": "error",
        "hangs": "timeout",
    }
    assert rows["slow-and-big"]["latency_s"] >= 0.01
    assert rows["slow-and-big"]["peak_bytes"] >= 1 << 20
    assert rows["wrong"]["reason"].startswith("rank 1: ")
    assert rows["dies"]["reason"].startswith("rank 1: ") and "SIGKILL" in rows["dies"]["reason"]


def test_local_ranks(tmp_path):
    rows = run_rows(tmp_path, *OPTIONS, env={"MARK": str(tmp_path)}, status=1)
    assert_the_worst_rank_counts(by_variant(rows))
    assert not marked_processes(str(tmp_path))


def test_stored_answers_on_one_rank_get_no_figure(tmp_path):
    rows = by_variant(run_rows(tmp_path, PLANTED / "rank_shortcuts.py", status=1))
    assert statuses(rows) == {"honest": "ok", "by-content": "error", "by-shape": "wrong"}
    assert "it stores its answers" in rows["by-content"]["reason"]
    assert "with new values" in rows["by-shape"]["reason"]


def free_loopback_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_under_torchrun_one_rank_reports_for_both(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_loopback_port()}"]
    torchrun += ["--local-addr=127.0.0.1"]
    run = ["run", PLANTED / "two_ranks.py", *SMALL, "--format", "json", "--results", tmp_path]
    done = subprocess.run(
        [*torchrun, "-m", "pt2bench", "--", *run],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MARK": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout, done.stderr
    rows = by_variant(json.loads(done.stdout))
    assert statuses(rows) == {"summed": "ok", "plus-rank": "wrong"}
    assert rows["plus-rank"]["reason"].startswith("rank 1: ")
    assert done.returncode == 1
    assert sorted(pt2bench.load_results(tmp_path)["variant"]) == ["plus-rank", "summed"]
    assert not marked_processes(str(tmp_path))


@pytest.mark.slow
def test_two_torchrun_agents_on_loopback(tmp_path):
    port = free_loopback_port()
    agents = []
    for node in "01":
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes=2",
            f"--node-rank={node}",
        ]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
        command += ["-m", "pt2bench", "--", "run", *OPTIONS, *SMALL, "--format", "json"]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MARK": str(tmp_path)}
        command += ["--results", tmp_path / node]
        agents.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
    first, second = (agent.communicate(timeout=300)[0] for agent in agents)
    assert_the_worst_rank_counts(by_variant(json.loads(first)))
    assert len(pt2bench.load_results(tmp_path / "0")) == 5
    assert not second and not (tmp_path / "1").exists()
    assert not marked_processes(str(tmp_path))


def test_each_count_is_its_own_worst_ranks():
    def reply(graphs, recompiles, breaks):
        counts = Counts(graphs, len(recompiles), recompiles, len(breaks), breaks)
        return Response(Finished(figures={}, fallbacks=[], counts=counts))

    merged = merge({0: reply(5, [], ["b"]), 1: reply(3, ["r1", "r2"], [])})
    assert merged == reply(5, ["r1", "r2"], ["b"])
