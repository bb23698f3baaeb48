"""Carries the protocol's messages over a socket, one on each line."""

import select
import socket
from typing import Any

from pt2bench import protocol


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.descriptors: list[int] = []
        """The file descriptors that have arrived with messages."""
        self._received = b""

    def send(self, message: protocol.Message, descriptor: int | None = None) -> None:
        line = protocol.encode(message) + b"\n"
        if descriptor is not None:
            sent = socket.send_fds(self.connection, [line], [descriptor])
            line = line[sent:]
        if line:
            self.connection.sendall(line)

    def receive(self, timeout: float | None = None) -> Any:
        """Return the next message, or None after `timeout`. Raise EOFError if the peer is gone."""
        while b"\n" not in self._received:
            readable, _, _ = select.select([self.connection], [], [], timeout)
            if not readable:
                return None
            try:
                chunk, descriptors, _, _ = socket.recv_fds(self.connection, 1 << 16, 1)
            except ConnectionError:
                raise EOFError from None
            if not chunk:
                raise EOFError
            self._received += chunk
            self.descriptors += descriptors
        line, self._received = self._received.split(b"\n", 1)
        return protocol.decode(line)
