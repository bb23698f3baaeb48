"""Runs a user's build command on a copy of their code, in a virtual environment of its own."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from pt2bench.errors import InputError, shortened
from pt2bench.progress import Progress

WORKING_TREE_VARIABLE = "PT2BENCH_WORKING_TREE"
# These would lead git or pip out of the copy, to the user's own files.
LEADING_OUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "PIP_TARGET", "PIP_PREFIX", "PIP_USER")
LIST_LIBRARIES = "import json, sys; print(json.dumps([p for p in sys.path if '-packages' in p]))"
LAST_LINES = 8


def build(command: str, label: str, cwd: Path, origin: Path, python: str, venv: Path) -> Path:
    """Run the command, and return the folder of whatever it installed.

    The environment sees the interpreter's libraries but takes all installs itself, so that
    `pip install -e .` cannot point the user's environment at a copy that is about to go.
    """
    print(f"building {label}", file=sys.stderr, flush=True)
    making = f"making an environment for {label}"
    libraries = json.loads(_run([python, "-c", LIST_LIBRARIES], making).splitlines()[-1])
    _run([python, "-m", "venv", "--without-pip", str(venv)], making)
    installs = next(venv.glob("lib/*/site-packages"))
    borrowed = installs / "borrowed.pth"
    borrowed.write_text("".join(f"import site; site.addsitedir({one!r})\n" for one in libraries))
    own_python = venv / "bin" / "python"
    for name in ("pip", "pip3"):
        script = venv / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(own_python))} -m pip "$@"\n')
        script.chmod(0o755)

    environment = {key: value for key, value in os.environ.items() if key not in LEADING_OUT}
    programs = [str(own_python.parent), str(Path(python).parent), *os.get_exec_path()]
    environment["PATH"] = os.pathsep.join(programs)
    environment["VIRTUAL_ENV"] = str(venv)
    environment["PYTHON"] = str(own_python)
    environment[WORKING_TREE_VARIABLE] = str(origin)
    with Progress(f"building {label}").shown():
        _run(["sh", "-c", command], f"the --build command on {label}", cwd, environment)
    borrowed.unlink()  # Workers run under the interpreter itself, which has those libraries.
    return installs


def _run(
    words: list[str], what: str, cwd: Path | None = None, environment: dict[str, str] | None = None
) -> str:
    done = subprocess.run(
        words,
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        last_lines = [shortened(line, 200) for line in done.stdout.splitlines()[-LAST_LINES:]]
        raise InputError("\n  ".join([f"{what} exited with status {done.returncode}", *last_lines]))
    return done.stdout
