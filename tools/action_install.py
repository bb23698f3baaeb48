"""Installs pt2bench for the GitHub Action, without changing the libraries that it will measure.

Usage: PYTHON action_install.py MODE
"""

import importlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def refuse(message: str) -> None:
    print(f"::error::{message}")
    sys.exit(2)


def release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def has(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def pip_install(*words: str) -> None:
    if subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *words]).returncode:
        refuse("pip could not install pt2bench beside this project's libraries")


def main(mode: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - it runs under the project's Python
        refuse(f"pt2bench needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    import tomllib

    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (torch_need,) = (need for need in needs if need.startswith("torch>="))
    measures = mode != "publish"
    if measures and has("torch"):
        found = importlib.import_module("torch").__version__
        if release(found) < release(torch_need):
            refuse(
                f"this project has torch {found}, and pt2bench needs {torch_need}. It will not "
                "upgrade torch, because it would then measure another stack than yours"
            )
    if has("pt2bench"):
        return
    # pip is not told of a torch that is there, so it cannot replace it, however it was installed.
    if has("torch") or not measures:
        needs.remove(torch_need)
    if has("numpy"):
        needs.append(f"numpy=={importlib.import_module('numpy').__version__}")
    pip_install(*needs)
    pip_install("--no-deps", str(ROOT))


if __name__ == "__main__":
    main(sys.argv[1])
