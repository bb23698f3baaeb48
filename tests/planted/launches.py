"""Run with tools/ on the path and outside the interpreter: real launches on an idle driver."""

import json
import os

import torch
import triton.language as tl
from host_time import idle_gpu
from triton.backends.nvidia.driver import CudaLauncher

import pt2bench_kernels as kernels
from pt2bench_kernels.gpu import resources
from pt2bench_kernels.gpu.launch import Kernel

launches, launch = [], CudaLauncher.__call__


def record(self, x, y, z, stream, function, *rest):
    shown = [str(one.dtype) if isinstance(one, torch.Tensor) else one for one in rest[4:]]
    launches.append([x, y, z, function, *shown])
    launch(self, x, y, z, stream, function, *rest)


@Kernel
def summing(values: tl.tensor, count: tl.int32, IN_LOOP: tl.constexpr):
    total = tl.zeros((1024,), tl.float32)
    for turn in range(count):
        block = tl.load(values + turn * 1024 + tl.arange(0, 1024))
        total += tl.sum(block) if IN_LOOP else block
    tl.store(values, tl.sum(total))


def step(ids, offsets):
    launches.clear()
    module(ids, torch.tensor(offsets)).backward(torch.ones(len(offsets) - 1, 8))
    return list(launches)


CudaLauncher.__call__ = record
module = kernels.TableBatchedEmbeddingBag([(9, 8)], optimizer="adagrad", backend="triton")
ids = torch.zeros(33, dtype=torch.int64)
with idle_gpu():
    os.environ["PT2BENCH_KERNELS_TUNE"] = "0"
    step(ids[:1], [0, 1])  # A single bag.
    found = {"again": step(ids[:1], [0, 1]), "larger": step(ids[:32], [0, 16, 32])}
    found["unaligned"] = step(ids[1:], [0, 16, 32])
    Kernel._launch = lambda self, *launch: self._launch_first(*launch[:-1])
    found["by triton"] = step(ids[:32], [0, 16, 32])
    del os.environ["PT2BENCH_KERNELS_TUNE"]
    found["tuned"] = step(ids[:32], [0, 16, 32])
    found["barriers"] = [
        resources.build(
            summing, {"values": ids.float(), "count": 2, "IN_LOOP": inside}, target
        ).barriers
        for target in ("sm_90", "gfx942")
        for inside in (False, True)
    ]
print(json.dumps(found))
