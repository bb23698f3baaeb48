"""The host's time for a call of the Triton kernels, on a machine with no GPU.

Everything from the module's call to Triton's C launcher is real, and the kernels are built for
sm_90. The driver is `idle_cuda.c`, so its own time for a launch is left out, and the tensors are a
CPU's.
"""

import contextlib
import ctypes
import os
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.nvidia.driver import CudaDriver

import pt2bench_kernels.gpu  # noqa: F401  Imported first, so that it is not interpreted.
from pt2bench_kernels import TableBatchedEmbeddingBag, backends

TABLES = 32
ROWS = 100_000
DIM = 128
BATCH = 512
BAG = 20
CALLS = 200
REPEATS = 50


def _run_once(call: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
    call()
    return [0.0] * len(quantiles)


@contextlib.contextmanager
def idle_gpu() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/libcuda.so.1"
        source = Path(__file__).with_name("idle_cuda.c")
        flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["cc", *flags, "-o", library, source], check=True)
        ctypes.CDLL(library)
        os.environ |= {"TRITON_LIBCUDA_PATH": folder, "TRITON_CACHE_DIR": folder}
        driver = CudaDriver()
        driver.get_current_device = lambda: 0
        driver.get_current_stream = lambda device: 0
        driver.get_device_capability = lambda device: (9, 0)
        driver.get_benchmarker = lambda: _run_once
        triton.runtime.driver.set_active(driver)
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):  # Only to accept CPU tensors.
            backends.choose("triton", "cpu")
        yield


def main() -> None:
    module = TableBatchedEmbeddingBag(
        [(ROWS, DIM)] * TABLES, optimizer="sgd", backend="triton", initialize=False
    )
    offsets = torch.arange(0, TABLES * BATCH * BAG + 1, BAG)
    ids = torch.randint(ROWS, (int(offsets[-1]),))
    with idle_gpu():
        for name, trains in (("inference", False), ("training", True)):
            with torch.set_grad_enabled(trains):
                module(ids, offsets)
                rounds = timeit.repeat(lambda: module(ids, offsets), number=CALLS, repeat=REPEATS)
            print(f"forward, in {name}: {1e6 * statistics.median(rounds) / CALLS:.1f} µs")


if __name__ == "__main__":
    main()
