"""`make gpu`: our kernels beside their peers, and the GPU tests, in under ten minutes, offline.

It needs only the standard library. Each step has a time limit, and the next one starts whatever
became of it. A step times one small comparison, so that its rows are stored as soon as can be.
"""

import argparse
import contextlib
import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 570
GRACE_SECONDS = 10
MOST_TEST_PROCESSES = 8
PROBE_SECONDS = 60
PROBE = """
import sys, torch, triton
print(sys.version, torch.__version__, triton.__version__, flush=True)
print(torch.cuda.get_device_properties(torch.zeros(1, device="cuda").device))
"""


def steps(device: str, results: Path) -> list[tuple[str, int, list[str]]]:
    """List each step's name, most seconds and command, the most wanted first."""
    bench = [sys.executable, "-m", "pt2bench"]
    processes = min(len(os.sched_getaffinity(0)), MOST_TEST_PROCESSES)
    tests = ["tests/kernels", "tests/gpu", "-k", "triton or gpu", "-n", str(processes)]
    ours = "triton" if device == "cuda" else "native"
    # Every worker starts CUDA anew, so a step has few variants and few processes.
    few = ["--device", device, "--processes", "2", "--results", str(results)]

    def run(scenario: str, case: str, variants: list[str], *options: str) -> list[str]:
        chosen = [f"--variant={name}" for name in variants]
        return [*bench, "run", scenario, "--case", case, *chosen, *options, *few]

    tables = ["fbgemm", "aten-stacked", ours]
    long_histories = ["--batch", "32", "--length", "320", "--max-length", "1024"]
    attention = ["loop", ours]
    if device == "cuda":  # On a CPU, a step of the padded form takes ten seconds.
        attention.append("padded")
        long_histories += ["--dtype", "bfloat16"]
    return [
        ("lookup", 150, run("jagged-embedding", "fbgemm-default", tables)),
        ("update", 150, run("jagged-embedding", "skewed-8 step=adagrad", tables)),
        (
            "attention",
            150,
            run("jagged-attention", "short-64", attention, "--step", "backward", *long_histories),
        ),
        ("tests", 150, [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *tests]),
        ("gauc", 120, run("gauc", "skewed-tasks", ["torchrec", "jagged", ours])),
        ("compile", 240, run("compile-granularity", "llama-gqa", ["eager", "per-linear", "whole"])),
    ]


def unpack_missing(wheels: Path, site: Path) -> None:
    """Unpack the wheels that the machine lacks. Its torch was built against those that it has."""
    for wheel in sorted(wheels.glob("*.whl")):
        try:
            importlib.metadata.distribution(wheel.name.partition("-")[0])
        except importlib.metadata.PackageNotFoundError:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)


def outcome_of(command: list[str], environment: dict[str, str], log: Path, limit: float) -> str:
    with log.open("wb") as stream:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
            # A background shell ignores SIGINT, and so would the step.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
    try:
        status = process.wait(limit)
        return f"failed with status {status}" if status else "ok"
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)  # `bench` then stores the rows that it has.
            process.wait(GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_all(folder: Path, site: Path, device: str, deadline: float) -> bool:
    """Run every step, and return whether all went well."""
    lines = []

    def say(line: str) -> None:
        print(line, flush=True)
        lines.append(line)
        (folder / "summary.txt").write_text("\n".join([*lines, ""]))

    passed = True
    if device != "cpu":
        probe = [sys.executable, "-c", PROBE]
        if outcome_of(probe, dict(os.environ), folder / "machine.log", PROBE_SECONDS) != "ok":
            say("torch cannot use a GPU here; machine.log says why.")
            passed = False
            device = "cpu"
    if device == "cpu":
        say("This is a rehearsal on the CPU. None of its figures is a GPU's.")

    roots = [str(ROOT / "benchmarks"), str(ROOT / "kernels"), str(site)]
    if os.environ.get("PYTHONPATH"):
        roots.append(os.environ["PYTHONPATH"])
    for name, seconds, command in steps(device, folder / "results"):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(roots)}
        if name == "tests":
            # Tuning each form that the tests draw would compile it five times.
            environment["PT2BENCH_KERNELS_TUNE"] = "0"
        else:
            environment["PT2BENCH_FRESH_WORKERS"] = "1"  # A rehearsal gets no help from forks.
        began = time.monotonic()
        limit = min(deadline - began, seconds)
        if limit <= 0:
            say(f"{name}: not started, for lack of time")
            passed = False
            continue
        outcome = outcome_of(command, environment, folder / f"{name}.log", limit)
        say(f"{name}: {outcome} after {time.monotonic() - began:.0f} s")
        if outcome != "ok":
            passed = False
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--wheels", type=Path, default=ROOT / "wheels")
    parser.add_argument("--out", type=Path, default=ROOT, help="the folder for the archive")
    options = parser.parse_args()
    deadline = time.monotonic() + TOTAL_SECONDS
    name = time.strftime("gpu-run-%Y%m%d-%H%M%S")
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, name)
        folder.mkdir()
        site = Path(scratch, "site")
        try:
            unpack_missing(options.wheels, site)
            return 0 if run_all(folder, site, options.device, deadline) else 1
        finally:
            print(shutil.make_archive(str(options.out.resolve() / name), "gztar", scratch, name))


if __name__ == "__main__":
    sys.exit(main())
