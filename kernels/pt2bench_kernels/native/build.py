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
from pathlib import Path

SOURCES = Path(__file__).parent
CACHE_VARIABLE = "PT2BENCH_KERNELS_CACHE"


class BuildError(RuntimeError):
    pass


@functools.cache
def library() -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    this_cpu = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = ["-O3", "-std=c++17", "-shared", "-fPIC", "-fopenmp", "-fno-math-errno", this_cpu]
    flags += shlex.split(os.environ.get("PT2BENCH_KERNELS_CXXFLAGS", ""))
    # The predefined macros name the compiler's version and every CPU feature that it may use.
    target = _run([*compiler, *flags, "-dM", "-E", "-x", "c++", os.devnull])
    sources = sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")])
    identity = [*sorted(target.splitlines()), *flags, *(file.read_text() for file in sources)]
    key = hashlib.sha256("\0".join(identity).encode()).hexdigest()[:24]
    command = [*compiler, *flags, *(str(file) for file in sources if file.suffix == ".cpp")]
    try:
        return _cached(_cache_folder() / key, command)
    except OSError:  # A read-only or full cache costs a build for each process, and no more.
        try:
            with tempfile.TemporaryDirectory() as folder:
                return _cached(Path(folder), command)
        except OSError as error:
            raise BuildError(f"cannot load the C++ kernels: {error}") from error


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
        _run([*command, "-o", str(built)])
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
