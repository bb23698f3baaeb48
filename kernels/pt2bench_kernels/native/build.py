"""Builds the C++ core on first use, and caches it by source, compiler and CPU."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pt2bench_kernels.native import prefetch

SOURCES = Path(__file__).parent
CACHE_VARIABLE = "PT2BENCH_KERNELS_CACHE"


class BuildError(RuntimeError):
    pass


@functools.cache
def library() -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    this_cpu = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = ["-O3", "-std=c++17", "-shared", "-fPIC", "-fopenmp", "-fno-math-errno", this_cpu]
    flags += ["-fno-unswitch-loops"]  # It would double the time to build, and gain nothing.
    flags += shlex.split(os.environ.get("PT2BENCH_KERNELS_CXXFLAGS", ""))
    # The predefined macros name the compiler's version, the CPU and every feature that it may use.
    target = sorted(_run([*compiler, *flags, "-dM", "-E", "-x", "c++", os.devnull]).splitlines())
    sources = sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")])
    key = _key(*target, *flags, *(file.read_text() for file in sources))
    command = [*compiler, *flags]
    # Not by source, so that two commits under comparison prefetch alike.
    timings = _cache_folder() / f"prefetch-{_key(*target)}.txt"
    try:
        prefetch.configure(built := _cached(_cache_folder() / key, command), timings)
    except OSError:  # A read-only or full cache costs a build for each process, and no more.
        try:
            with tempfile.TemporaryDirectory() as folder:
                prefetch.configure(built := _cached(Path(folder), command), timings)
        except OSError as error:
            raise BuildError(f"cannot load the C++ kernels: {error}") from error
    return built


def _key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


def _cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pt2bench_kernels"


def _cached(folder: Path, command: list[str]) -> ctypes.CDLL:
    # A library is named by its own digest, because loading a cut-off one crashes the process.
    for file in folder.glob("*.so"):
        with contextlib.suppress(OSError):
            if file.stem == _digest(file):
                return ctypes.CDLL(str(file))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Racing builders each rename a whole file into place, so no lock can go stale.
    with tempfile.TemporaryDirectory(dir=folder) as private:
        built = Path(private) / "kernels"
        objects = {f"{private}/{file.stem}.o": str(file) for file in SOURCES.glob("*.cpp")}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(_run, ([*command, "-c", objects[to], "-o", to] for to in objects)))
        _run([*command, *sorted(objects), "-o", str(built)])
        return ctypes.CDLL(str(built.replace(folder / f"{_digest(built)}.so")))


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:24]


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise BuildError(f"no C++ compiler at '{command[0]}'; install one or set CXX") from error
    if done.returncode:
        raise BuildError(f"the C++ compiler '{command[0]}' failed: {done.stderr.strip()[:2000]}")
    return done.stdout
