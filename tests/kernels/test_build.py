import os
import platform
import shutil
import subprocess
import sys

import pytest
import torch

from kernel_support import random_bags
from pt2bench_kernels import TableBatchedEmbeddingBag
from pt2bench_kernels.native import build, prefetch
from support import ROOT

USE = """
import sys, torch, pt2bench_kernels as k
for dtype in (torch.float32, torch.float16, torch.bfloat16):
    weight = torch.arange(76).view(4, 19).to(dtype).requires_grad_()
    pooled = k.embedding_bag(weight, torch.tensor([1, 3, 1]), torch.tensor([0, 3]))
    pooled.sum().backward()
    assert torch.equal(pooled[0], weight[[1, 3, 1]].float().sum(0).to(dtype))
    assert weight.grad[:, -1].tolist() == [0, 2, 0, 1]
assert k.gauc(torch.tensor([0.5, 0.5, 0.9]), torch.tensor([0, 1, 1]), torch.tensor([3])) == 0.75
assert "pt2bench" not in sys.modules
"""


def start(**environment):
    command = [sys.executable, "-W", "always", "-c", USE]
    return subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    )


def fallback_warnings(process):
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return errors.count("is using its slower torch forms")


def test_without_a_compiler_the_torch_forms_serve_and_say_so_once():
    assert fallback_warnings(start(CXX="no-such-compiler")) == 1


@pytest.mark.slow
def test_racing_builds_and_a_damaged_cache_with_the_narrowest_vectors(tmp_path):
    # Arm has 16-byte vectors too.
    portable = "-O1 -march=x86-64" if platform.machine() == "x86_64" else "-O1"
    environment = {"PT2BENCH_KERNELS_CACHE": str(tmp_path), "PT2BENCH_KERNELS_CXXFLAGS": portable}
    racing = [start(**environment), start(**environment)]
    assert [fallback_warnings(process) for process in racing] == [0, 0]
    for library in tmp_path.glob("*/*.so"):
        library.write_bytes(library.read_bytes()[:5000])
    assert fallback_warnings(start(**environment)) == 0


@pytest.fixture
def settings():
    live = prefetch.Prefetches.in_dll(build.library(), "prefetches")
    before = live[:]
    yield live
    live[:] = before


def test_prefetching_can_be_pinned_and_changes_no_bit(settings, tmp_path, monkeypatch):
    results = []
    bags = random_bags(0, [9000, 5000], 200, longest=20)
    for pinned in ("1:0", "999:999", "8:4,4:9,32:8,2:0"):
        monkeypatch.setenv(prefetch.VARIABLE, pinned)
        prefetch.configure(build.library(), tmp_path / "unused")
        assert ":".join(map(str, settings)).startswith(pinned.replace(",", ":"))
        torch.manual_seed(0)
        module = TableBatchedEmbeddingBag([(9000, 24), (5000, 300)], optimizer="adagrad")
        module(*bags).square().sum().backward()
        results.append(module.weights)
    assert all(torch.equal(results[0], other) for other in results) and not any(tmp_path.iterdir())
    monkeypatch.setenv(prefetch.VARIABLE, "0:0")
    with pytest.raises(ValueError, match="AHEAD:NEAR"):
        prefetch.configure(build.library(), tmp_path / "unused")


def test_prefetching_is_timed_once_and_again_if_its_file_is_damaged(settings, tmp_path):
    cache = tmp_path / "timed"
    cache.write_bytes(b"\xff")
    prefetch.configure(build.library(), cache)
    assert cache.read_text().strip().replace(",", ":") == ":".join(map(str, settings))
    cache.write_text("7:3\n")
    prefetch.configure(build.library(), cache)
    assert settings[:] == [7, 3] * 4


@pytest.mark.parametrize(
    "compiler", [["g++", "-march=skylake-avx512"], ["aarch64-linux-gnu-g++"]], ids=["avx512", "arm"]
)
def test_the_source_compiles_for_other_cpus(compiler):
    if platform.machine() != "x86_64" or not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]} on x86")
    sources = (ROOT / "kernels/pt2bench_kernels/native").glob("*.cpp")
    command = [*compiler, "-std=c++17", "-fopenmp", "-fsyntax-only", *sources]
    assert subprocess.run(command).returncode == 0
