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
    flags = _flags()
    command = [*compiler, *flags]
    # The predefined macros name the compiler's version, the CPU and every feature that it may use.
    macros = sorted(_run([*command, "-dM", "-E", "-x", "c++", os.devnull]).splitlines())
    files = sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")])
    sources = [file.read_text() for file in files]
    folder = _cache_folder() / _key(*macros, *flags, *sources)
    # Not by source, so that two commits under comparison prefetch alike.
    prefetch_file = _cache_folder() / f"prefetch-{_key(*macros)}.txt"
    # A read-only or full cache costs a build for each process, and no more.
    with contextlib.suppress(OSError):
        return _load_and_configure(folder, command, prefetch_file)
    try:
        with tempfile.TemporaryDirectory() as temporary:
            return _load_and_configure(Path(temporary), command, prefetch_file)
    except OSError as error:
        raise BuildError(f"cannot load the C++ kernels: {error}") from error


def _flags() -> list[str]:
    this_cpu = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = ["-O3", "-std=c++17", "-shared", "-fPIC", "-fopenmp", "-fno-math-errno", this_cpu]
    flags.append("-fno-unswitch-loops")  # It would double the time to build, and gain nothing.
    return flags + shlex.split(os.environ.get("PT2BENCH_KERNELS_CXXFLAGS", ""))


def _load_and_configure(folder: Path, command: list[str], prefetch_file: Path) -> ctypes.CDLL:
    loaded = _load_or_build(folder, command)
    prefetch.configure(loaded, prefetch_file)
    return loaded


def _key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


def _cache_folder() -> Path:
    chosen = os.environ.get(CACHE_VARIABLE)
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pt2bench_kernels"


def _load_or_build(folder: Path, command: list[str]) -> ctypes.CDLL:
    # A library is named by its own digest, because loading a cut-off one crashes the process.
    for file in folder.glob("*.so"):
        with contextlib.suppress(OSError):
            if file.stem == _digest(file):
                return ctypes.CDLL(str(file))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Racing builders each rename a whole file into place, so no lock can go stale.
    with tempfile.TemporaryDirectory(dir=folder) as private:
        built = _build(Path(private), command)
        in_place = built.replace(folder / f"{_digest(built)}.so")
        return ctypes.CDLL(str(in_place))


def _build(folder: Path, command: list[str]) -> Path:
    def compile_one(source: Path) -> str:
        object_file = str(folder / f"{source.stem}.o")
        _run([*command, "-c", str(source), "-o", object_file])
        return object_file

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        object_files = sorted(pool.map(compile_one, SOURCES.glob("*.cpp")))
    built = folder / "kernels"
    _run([*command, *object_files, "-o", str(built)])
    return built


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
