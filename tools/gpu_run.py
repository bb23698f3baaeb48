"""`make gpu`: the GPU tests and the three core scenarios, in under eight minutes, with no network.

It needs only the standard library. Each step has a time limit, and the next one starts whatever
became of it.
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
TOTAL_SECONDS = 450
GRACE_SECONDS = 10
MOST_TEST_PROCESSES = 8
PROBE_SECONDS = 60
PROBE = """
import sys, torch, triton
print(sys.version, torch.__version__, triton.__version__, flush=True)
print(torch.cuda.get_device_properties(torch.zeros(1, device="cuda").device))
"""


def steps(device: str, results: Path) -> list[tuple[str, int, list[str]]]:
    """Each with the seconds that it is sure of; it also gets what the earlier ones left."""
    bench = [sys.executable, "-m", "pt2bench"]
    processes = min(len(os.sched_getaffinity(0)), MOST_TEST_PROCESSES)
    tests = ["tests/kernels", "tests/gpu", "-k", "triton or gpu", "-n", str(processes)]

    def run(scenario: str, case: str, variants: str, processes: int) -> list[str]:
        options = ["--case", case, "--processes", str(processes), "--results", str(results)]
        options += [f"--variant={name}" for name in variants.split()]
        return [*bench, "run", scenario, "--device", device, *options]

    embedding = run("jagged-embedding", "fbgemm-default", "fbgemm aten triton", 4)
    gauc = run("gauc", "skewed-tasks", "torchrec padded jagged jagged-compiled triton", 3)
    granularity = run("compile-granularity", "llama-gqa", "eager per-linear per-block whole", 2)
    return [
        ("jagged-embedding", 65, embedding),
        ("tests", 125, [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *tests]),
        ("gauc", 70, gauc),
        ("compile-granularity", 180, granularity),
    ]


def unpack_missing(wheels: Path, site: Path) -> None:
    """What the machine already has stays in use, because its torch was built against it."""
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
    """Whether all went well."""
    lines = []

    def say(line: str) -> None:
        print(line, flush=True)
        lines.append(line)
        (folder / "summary.txt").write_text("\n".join([*lines, ""]))

    probe = [sys.executable, "-c", PROBE], dict(os.environ), folder / "machine.log", PROBE_SECONDS
    passed = device == "cpu" or outcome_of(*probe) == "ok"
    if not passed:
        say("torch cannot use a GPU here; machine.log says why.")
    if device == "cpu" or not passed:
        device = "cpu"
        say("This is a rehearsal on the CPU. None of its figures is a GPU's.")
    roots = [ROOT / "benchmarks", ROOT / "kernels", site, os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, roots)))}
    left = steps(device, folder / "results")
    while left:
        (name, _, command), *left = left
        began = time.monotonic()
        limit = deadline - began - sum(seconds for _, seconds, _ in left)
        # Tuning each form that the tests draw would compile it five times.
        own = environment | ({"PT2BENCH_KERNELS_TUNE": "0"} if name == "tests" else {})
        outcome = outcome_of(command, own, folder / f"{name}.log", max(limit, 1))
        say(f"{name}: {outcome} after {time.monotonic() - began:.0f} s")
        passed &= outcome == "ok"
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--wheels", type=Path, default=ROOT / "wheels")
    parser.add_argument("--out", type=Path, default=ROOT, help="the folder for the archive")
    options = parser.parse_args()
    deadline, name = time.monotonic() + TOTAL_SECONDS, time.strftime("gpu-run-%Y%m%d-%H%M%S")
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, name)).mkdir()
        try:
            unpack_missing(options.wheels, site := Path(scratch, "site"))
            return 0 if run_all(folder, site, options.device, deadline) else 1
        finally:
            print(shutil.make_archive(str(options.out.resolve() / name), "gztar", scratch, name))


if __name__ == "__main__":
    sys.exit(main())
