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
    """Python's patch release aside, which runners change without asking."""

    def facts(versions: Mapping[str, str]) -> dict[str, str]:
        return {**versions, "python": versions.get("python", "").rpartition(".")[0]}

    return facts(first) == facts(second)


def install_commands(versions: Mapping[str, str], device: str) -> list[list[str]]:
    """Arguments of `pip install`, in order."""
    wanted = [f"torch=={versions['torch']}", "numpy", "pyarrow"]
    if build := versions["torch"].partition("+")[2]:
        wanted += ["--extra-index-url", f"{PYTORCH_INDEX}/{build}"]
    wheels = {"fbgemm": DEVICES[device].fbgemm_wheel, "triton": "triton"}
    wanted += [f"{wheel}=={versions[name]}" for name, wheel in wheels.items() if name in versions]
    if "torchrec" not in versions:
        return [wanted]
    return [[*wanted, *stack.TORCHREC_NEEDS], ["--no-deps", f"torchrec=={versions['torchrec']}"]]


def rebuild(versions: Mapping[str, str], device: str, folder: Path) -> str:
    python = str(folder / "bin" / "python")
    installs = [
        [python, "-m", "pip", "install", *words] for words in install_commands(versions, device)
    ]
    for command in ([sys.executable, "-m", "venv", str(folder)], *installs):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise InputError(f"the baseline's libraries could not be installed: {last_line}")
    return python
