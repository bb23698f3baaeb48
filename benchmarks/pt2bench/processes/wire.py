"""JSON lines over a socket. Plain data, so the two ends may be different Pythons."""

import json
import select
import socket
from typing import Any

Message = dict[str, Any]


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.descriptors: list[int] = []
        self._received = b""

    def send(self, message: Message, descriptor: int | None = None) -> None:
        line = json.dumps(message, default=_plain).encode() + b"\n"
        if descriptor is not None:
            line = line[socket.send_fds(self.connection, [line], [descriptor]) :]
        if line:
            self.connection.sendall(line)

    def receive(self, timeout: float | None = None) -> Message | None:
        """The next message, or None after `timeout`. Raises EOFError when the other end is gone."""
        while b"\n" not in self._received:
            if not select.select([self.connection], [], [], timeout)[0]:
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
        return json.loads(line)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
