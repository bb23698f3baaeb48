"""The command's handles on a fork server and its workers."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import psutil

from pt2bench.errors import InputError, shortened
from pt2bench.processes.wire import Message, Wire
from pt2bench.redaction import redacted, scrubbed

POLL_SECONDS = 0.5
SET_UP_SECONDS = 900


class Failure(Exception):
    """A request that ended badly, with the status that its row gets.

    Its reason is redacted here, because it goes on to rows, verdicts and public issues.
    """

    def __init__(self, status: str, reason: str, counts: Message | None = None) -> None:
        self.status = status
        self.reason: str = scrubbed(reason)
        super().__init__(self.reason)
        self.counts = counts or {}


class Callee(Protocol):
    """A worker, or one on each rank of a cluster."""

    def call(self, action: str, **arguments: Any) -> Message: ...

    def close(self) -> None: ...


def accepted(reply: Message) -> Message:
    if reply.get("failure") == "input":
        raise InputError(redacted(reply["reason"]))
    if "failure" in reply:
        raise Failure(reply["failure"], reply["reason"], reply.get("counts"))
    return reply


class Parent:
    """A process that forks workers."""

    def __init__(self, pid: int, wire: Wire, log: Path) -> None:
        self.pid = pid
        self.wire = wire
        self.log = log
        self.in_step = True

    @property
    def alive(self) -> bool:
        return self.in_step and _is_running(self.pid)

    def call(self, action: str, descriptor: int | None = None, **arguments: Any) -> Message:
        # Ctrl-C between a request and its reply would leave that reply for the next request.
        self.in_step = False
        try:
            self.wire.send({"do": action, **arguments}, descriptor)
            reply = self.wire.receive(SET_UP_SECONDS)
        except (EOFError, ConnectionError):
            reply = None
        if reply is None:
            raise Failure("error", f"the fork server stopped: {_last_words(self.log)}")
        self.in_step = True
        return reply


class ForkServer(Parent):
    def __init__(
        self, python: str, environment: Mapping[str, str], scratch: Path, cwd: Path
    ) -> None:
        log = _new_log(scratch)
        ours, theirs = socket.socketpair()
        with theirs, log.open("wb") as stream:
            self.process = subprocess.Popen(
                # -P: a file of the user's, such as random.py, must not shadow our imports.
                [python, "-P", "-m", "pt2bench.measure.server", str(theirs.fileno()), str(scratch)],
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        super().__init__(self.process.pid, Wire(ours), log)

    def close(self) -> None:
        self.process.terminate()
        self.wire.connection.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Worker:
    """A new process. It is stopped between requests, so only one ever runs at a time."""

    def __init__(
        self, server: Parent, timeout: float, on_sources: Callable[[Mapping[str, int]], None]
    ) -> None:
        self.on_sources = on_sources
        self.server = server
        self.timeout = timeout
        self.seconds_used = 0.0
        self.exit_code: int | None = None
        self.log = _new_log(server.log.parent)
        ours, theirs = socket.socketpair()
        self.wire = Wire(ours)
        with theirs:
            self.pid: int = server.call("fork", theirs.fileno(), log=str(self.log))["pid"]

    def call(self, action: str, **arguments: Any) -> Message:
        self.send(action, **arguments)
        return self.receive()

    def send(self, action: str, **arguments: Any) -> None:
        self._signal(signal.SIGCONT)
        with contextlib.suppress(ConnectionError):  # `receive` says why.
            self.wire.send({"do": action, **arguments})

    def receive(self) -> Message:
        start = time.monotonic()
        try:
            reply = self._wait(start + self.timeout - self.seconds_used)
        except (EOFError, ConnectionError):
            self.close()
            raise Failure("error", self._cause_of_death()) from None
        self._signal(signal.SIGSTOP)
        self.seconds_used += time.monotonic() - start
        self.on_sources(reply.get("sources", {}))  # Of a failure too, which also makes a row.
        return accepted(reply)

    def as_parent(self, how: str = "retire") -> Parent | None:
        """Have it `retire` or `hold`, to fork workers with its compiled code; None if it cannot."""
        with contextlib.suppress(Failure):
            if self.call(how)["can_fork"]:
                self._signal(signal.SIGCONT)
                return Parent(self.pid, self.wire, self.log)
        return None

    def _wait(self, deadline: float) -> Message:
        while (left := deadline - time.monotonic()) > 0:
            if (reply := self.wire.receive(min(left, POLL_SECONDS))) is not None:
                return reply
            if not _is_running(self.pid):  # A child of the worker may hold its socket open.
                raise EOFError
        raise Failure("timeout", f"not finished after {self.timeout:g} s; see --timeout")

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _cause_of_death(self) -> str:
        if self.exit_code == -signal.SIGKILL:
            cause = "was killed by SIGKILL, most often for lack of memory"
        elif self.exit_code and self.exit_code < 0:
            cause = f"was killed by {signal.Signals(-self.exit_code).name}"
        else:
            cause = f"exited with status {self.exit_code}"
        return f"the worker {cause}. {_last_words(self.log)}".strip()

    def close(self) -> None:
        if self.wire.connection.fileno() == -1:
            return
        if self.server.alive:
            with contextlib.suppress(Failure):
                self.exit_code = self.server.call("reap", pid=self.pid)["code"]
        else:
            self._signal(signal.SIGKILL)
        self.wire.connection.close()


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _new_log(scratch: Path) -> Path:
    descriptor, name = tempfile.mkstemp(".log", dir=scratch)
    os.close(descriptor)
    return Path(name)


def _last_words(log: Path) -> str:
    text = log.read_bytes()[-50_000:].decode(errors="replace") if log.exists() else ""
    _, fatal, trace = text.partition("Fatal Python error: ")
    lines = [line.strip() for line in (trace or text).splitlines() if line.strip()]
    if fatal:
        return " ".join(lines[:1] + [line for line in lines if line.startswith("File")][:1])
    return " ".join(shortened(line, 200) for line in lines[-2:])
