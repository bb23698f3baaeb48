"""asv's install step: copies a commit's two packages, and borrows the rest from the host.

That spares installing torch for each commit. The host is PT2BENCH_HOST_PYTHON, or else `.venv`.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PACKAGES = ("benchmarks/pt2bench", "kernels/pt2bench_kernels")


def install(checkout: Path) -> None:
    own = Path(sysconfig.get_path("purelib"))
    host = os.environ.get("PT2BENCH_HOST_PYTHON") or Path(__file__).parents[1] / ".venv/bin/python"
    query = "import sysconfig; print(sysconfig.get_path('purelib'))"
    # A plain path, so the host's own .pth files, its editable pt2bench among them, are not read.
    (own / "host.pth").write_bytes(subprocess.check_output([host, "-c", query]))
    for package in map(Path, PACKAGES):
        shutil.rmtree(own / package.name, ignore_errors=True)
        shutil.copytree(checkout / package, own / package.name, copy_function=shutil.copy)


if __name__ == "__main__":
    install(Path(sys.argv[1]))
