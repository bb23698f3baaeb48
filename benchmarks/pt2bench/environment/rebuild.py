"""Finds or rebuilds an interpreter with the libraries that a stored run had."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from pt2bench.environment import stack
from pt2bench.environment.devices import DEVICES
from pt2bench.errors import InputError

PYTORCH_INDEX = "https://download.pytorch.org/whl"


def same_stack(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Return whether the versions are equal, but for Python's patch release.

    CI machines change that without asking.
    """

    def without_patch(versions: Mapping[str, str]) -> dict[str, str]:
        return {**versions, "python": versions.get("python", "").rpartition(".")[0]}

    return without_patch(first) == without_patch(second)


def install_commands(versions: Mapping[str, str], device: str) -> list[list[str]]:
    """Return the arguments of each `pip install` that is needed, in order."""
    wanted = [f"torch=={versions['torch']}", "numpy", "pyarrow"]
    build = versions["torch"].partition("+")[2]
    if build:
        wanted += ["--extra-index-url", f"{PYTORCH_INDEX}/{build}"]
    if "fbgemm" in versions:
        wanted.append(f"{DEVICES[device].fbgemm_wheel}=={versions['fbgemm']}")
    if "triton" in versions:
        wanted.append(f"triton=={versions['triton']}")
    if "torchrec" not in versions:
        return [wanted]
    wanted += stack.TORCHREC_NEEDS
    return [wanted, ["--no-deps", f"torchrec=={versions['torchrec']}"]]


def rebuild(versions: Mapping[str, str], device: str, folder: Path) -> str:
    """Make a virtual environment with these versions in the folder, and return its interpreter."""
    python = str(folder / "bin" / "python")
    commands = [[sys.executable, "-m", "venv", str(folder)]]
    for arguments in install_commands(versions, device):
        commands.append([python, "-m", "pip", "install", *arguments])
    for command in commands:
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise InputError(f"the baseline's libraries could not be installed: {last_line}")
    return python
