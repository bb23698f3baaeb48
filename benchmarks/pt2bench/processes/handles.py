"""The driver's handles on a fork server and its workers."""

import contextlib
import math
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

from pt2bench import protocol
from pt2bench.errors import InputError, shortened
from pt2bench.processes.channel import Channel
from pt2bench.protocol import ReplyT, RequestFor
from pt2bench.redaction import redacted, scrubbed

POLL_SECONDS = 0.5
SET_UP_SECONDS = 900


class Failure(Exception):
    """A request that ended badly, with the status that its row gets.

    Its reason is redacted here, because it goes on to rows, verdicts and public issues.
    """

    def __init__(
        self, status: protocol.FailureStatus, reason: str, counts: protocol.Counts | None = None
    ) -> None:
        self.status = status
        self.reason: str = scrubbed(reason)
        self.counts = counts
        super().__init__(self.reason)


class Callee(Protocol):
    """A worker, or one on each rank of a cluster."""

    def call(self, request: RequestFor[ReplyT]) -> ReplyT: ...

    def close(self) -> None: ...


def accepted(reply: protocol.Message) -> Any:
    """Return the reply, or raise the failure that it reports."""
    if not isinstance(reply, protocol.Failed):
        return reply
    if reply.status == "input":
        raise InputError(redacted(reply.reason))
    raise Failure(reply.status, reply.reason, reply.counts)


class Parent:
    """A process that forks workers."""

    def __init__(self, pid: int, channel: Channel, log: Path) -> None:
        self.pid = pid
        self.channel = channel
        self.log = log
        self._owes_a_reply = False

    @property
    def alive(self) -> bool:
        return not self._owes_a_reply and _is_running(self.pid)

    def call(self, request: RequestFor[ReplyT], descriptor: int | None = None) -> ReplyT:
        # Ctrl-C between a request and its reply would leave that reply for the next request.
        self._owes_a_reply = True
        try:
            self.channel.send(request, descriptor)
            reply = self.channel.receive(SET_UP_SECONDS)
        except (EOFError, ConnectionError):
            reply = None
        if reply is None:
            raise Failure("error", f"the fork server stopped: {_last_words(self.log)}")
        self._owes_a_reply = False
        return reply


class ForkServer(Parent):
    def __init__(
        self, python: str, environment: Mapping[str, str], scratch: Path, cwd: Path
    ) -> None:
        log = _new_log(scratch)
        ours, theirs = socket.socketpair()
        # -P: a file of the user's, such as random.py, must not shadow our imports.
        command = [python, "-P", "-m", "pt2bench.processes.fork_server"]
        with theirs, log.open("wb") as stream:
            self.process = subprocess.Popen(
                [*command, str(theirs.fileno()), str(scratch)],
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        super().__init__(self.process.pid, Channel(ours), log)

    def close(self) -> None:
        self.process.terminate()
        self.channel.connection.close()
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
        self.deadline = math.inf
        self.seconds_used = 0.0
        self.exit_code: int | None = None
        self.log = _new_log(server.log.parent)
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        with theirs:
            self.pid = server.call(protocol.Fork(str(self.log)), theirs.fileno()).pid

    def call(self, request: RequestFor[ReplyT]) -> ReplyT:
        self.send(request)
        return self.receive()

    def send(self, request: RequestFor[Any]) -> None:
        self._signal(signal.SIGCONT)
        with contextlib.suppress(ConnectionError):  # `receive` says why.
            self.channel.send(request)

    def receive(self) -> Any:
        start = time.monotonic()
        try:
            response = self._wait(min(start + self.timeout - self.seconds_used, self.deadline))
        except (EOFError, ConnectionError):
            self.close()
            raise Failure("error", self._cause_of_death()) from None
        self._signal(signal.SIGSTOP)
        self.seconds_used += time.monotonic() - start
        self.on_sources(response.sources)  # Of a failure too, which also makes a row.
        return accepted(response.reply)

    @property
    def own_bytes(self) -> int:
        """The memory that it shares with no other process."""
        try:
            return psutil.Process(self.pid).memory_full_info().uss
        except psutil.Error:  # It has died, and the next request says why.
            return 0

    def as_parent(self, keep_step: bool) -> Parent | None:
        """Have it fork later workers, which inherit its compiled code. Return None if it cannot."""
        try:
            can_fork = self.call(protocol.BecomeParent(keep_step)).can_fork
        except Failure:
            return None
        if not can_fork:
            return None
        self._signal(signal.SIGCONT)
        return Parent(self.pid, self.channel, self.log)

    def _wait(self, deadline: float) -> protocol.Response:
        while True:
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                raise Failure("timeout", f"not finished after {self.timeout:g} s; see --timeout")
            response = self.channel.receive(min(seconds_left, POLL_SECONDS))
            if response is not None:
                return response
            if not _is_running(self.pid):  # A child of the worker may hold its socket open.
                raise EOFError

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
        if self.channel.connection.fileno() == -1:
            return
        if self.server.alive:
            with contextlib.suppress(Failure):
                self.exit_code = self.server.call(protocol.Reap(self.pid)).exit_code
        else:
            self._signal(signal.SIGKILL)
        self.channel.connection.close()


def run_to_its_end(
    command: list[str], environment: Mapping[str, str], scratch: Path, cwd: Path, timeout: float
) -> None:
    """Run a process that is no fork, and end all that it started."""
    log = _new_log(scratch)
    with log.open("wb") as stream:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
        )
    try:
        process.wait(timeout)
    except subprocess.TimeoutExpired:
        raise Failure("timeout", f"it had not finished after {timeout:.0f} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if process.returncode:
        raise Failure("error", _last_words(log))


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
