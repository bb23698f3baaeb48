"""Workers that go wrong in every way."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from pt2bench import Scenario, Unsupported


@dataclass(frozen=True)
class Case:
    number: int = 0


scenario = Scenario("faults", Case)


@scenario.batches
def batches(case):
    return [1.0, 2.0]


def leave_a_daemon():
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)


@scenario.baseline
def fine(case):
    print("noise on standard output")
    if case.number == 2 and (gate := os.environ.get("HANG_AND_TOUCH")):
        leave_a_daemon()
        Path(gate).touch()
        time.sleep(600)
    return lambda x: x + case.number


@scenario.variant
def segfaults(case):
    leave_a_daemon()
    return lambda x: ctypes.string_at(0)


@scenario.variant
def hangs(case):
    leave_a_daemon()
    return lambda x: time.sleep(600)


@scenario.variant
def is_killed(case):
    return lambda x: os.kill(os.getpid(), signal.SIGKILL)


@scenario.variant
def allocates_too_much(case):
    return lambda x: bytearray(1 << 60)


@scenario.variant
def exits(case):
    os._exit(3)


@scenario.variant(expect="error")
def raises(case):
    raise ValueError(f"no good in {Path(__file__).resolve()}")


@scenario.variant
def cannot_run(case):
    raise Unsupported("needs a quantum computer")
