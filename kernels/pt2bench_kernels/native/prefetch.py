"""Chooses how the C++ prefetches rows: as pinned, or as timed once on this kind of CPU."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

VARIABLE = "PT2BENCH_KERNELS_PREFETCH"
SECONDS = 1.4
UNTIMED = "16:16,16:0,16:16,16:4"
AHEAD_AND_NEAR = r"[1-9]\d{0,2}:\d{1,3}"
SETTINGS = re.compile(rf"{AHEAD_AND_NEAR}((,{AHEAD_AND_NEAR}){{3}})?")
# `Prefetches` in prefetch.h: AHEAD and NEAR for lookups of narrow and wide rows, then for updates.
Prefetches = ctypes.c_int64 * 8
# In a process of its own, so that its table never counts towards the caller's memory.
CALIBRATE = f"""
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
library.calibrate(ctypes.c_double({SECONDS}))
chosen = (ctypes.c_int64 * 8).in_dll(library, "prefetches")
print(",".join(["%d:%d"] * 4) % tuple(chosen), end="")
"""


def configure(library: ctypes.CDLL, cache: Path) -> None:
    settings = os.environ.get(VARIABLE) or _cached(cache) or _timed(library, cache)
    if not SETTINGS.fullmatch(settings):
        raise ValueError(f"{VARIABLE} takes one or four of AHEAD:NEAR, not '{settings}'")
    numbers = [int(number) for number in re.split("[:,]", settings)]
    if len(numbers) == 2:  # One setting serves all four uses.
        numbers *= 4
    prefetches = Prefetches.in_dll(library, "prefetches")
    for position, number in enumerate(numbers):
        prefetches[position] = number


def _cached(cache: Path) -> str | None:
    try:
        settings = cache.read_text(errors="replace").strip()
    except OSError:
        return None
    return settings if SETTINGS.fullmatch(settings) else None


def _timed(library: ctypes.CDLL, cache: Path) -> str:
    """Time the choices and keep the best. All give the same results, so a failure is no error."""
    settings = UNTIMED
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = [sys.executable, "-I", "-S", "-c", CALIBRATE, str(library._name)]
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
        settings = done.stdout
        with tempfile.NamedTemporaryFile("w", dir=cache.parent, delete=False) as file:
            file.write(settings + "\n")
        Path(file.name).replace(cache)
    return settings
