"""Finds out which source files a worker has imported."""

import contextlib
import functools
import json
import os
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path

from pt2bench.scenario import SCRATCH_VARIABLE

LOG_VARIABLE = "PT2BENCH_LOADED_LOG"
"""On a side of a comparison, the log from which the command learns whose code ran."""
LOADED = "loaded"
MAPPED = "mapped"


def digest_of(file: Path) -> int:
    return zlib.crc32(file.read_bytes())


def source_digests() -> dict[str, int]:
    """Return a digest of each imported file that no installed library owns.

    They show an edit in the middle of a run. On a side of `ab`, the files are logged too.
    """
    digests = {}
    for file in imported_files():
        with contextlib.suppress(OSError):
            digests[file] = digest_of(Path(file))
    if LOG_VARIABLE in os.environ:
        mapped = _mapped_files()
        libraries = [file for file in mapped if _is_shared_library(file)]
        data_files = [file for file in mapped if not _is_shared_library(file)]
        _log(LOADED, [*digests, *libraries])
        _log(MAPPED, data_files)
    return digests


def imported_files() -> list[str]:
    """List the imported files that no installed library owns. A fork inherits the list."""
    # The count alone stays the same when one module is dropped and another is imported.
    return _imported_files(len(sys.modules), next(reversed(sys.modules)))


@functools.lru_cache(maxsize=1)  # In a new fork, a look at every module copies thousands of pages.
def _imported_files(module_count: int, newest_module: str) -> list[str]:
    files = []
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_code = file.endswith((".py", ".so"))
        if is_code and not name.startswith("torch.") and not _is_installed(file):
            files.append(file)
    return files


def _is_installed(file: str) -> bool:
    folders = (sys.prefix, sys.base_prefix, os.environ[SCRATCH_VARIABLE])
    if "-packages/" in file:
        return True
    return any(file.startswith(folder + os.sep) for folder in folders)


def _is_shared_library(file: str) -> bool:
    return ".so" in Path(file).suffixes


def _mapped_files() -> list[str]:
    """List what native code loaded with no import, as ctypes and safetensors do."""
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    files = {line.split(maxsplit=5)[-1] for line in lines}
    named = [file for file in files if file.startswith(os.sep)]
    # What is compiled on first use is cached by its source, and may be so inside the repository.
    return [file for file in named if "/.cache/" not in file and not _is_installed(file)]


def _log(place: str, files: Iterable[str]) -> None:
    lines = [json.dumps({"place": place, "file": file}) + "\n" for file in files]
    with Path(os.environ[LOG_VARIABLE]).open("ab", buffering=0) as stream:
        stream.write("".join(lines).encode())
