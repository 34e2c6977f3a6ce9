"""Messages between the environment's process and the spawner, which run the same interpreter."""

import marshal
import socket


def encode(message: object) -> bytes:
    body = marshal.dumps(message)  # type: ignore[arg-type]
    return len(body).to_bytes(4) + body


def receive(line: socket.socket) -> bytes:
    """The body of the next message, for `marshal.loads`."""
    return _exactly(line, int.from_bytes(_exactly(line, 4)))


def _exactly(line: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := line.recv(size - len(data))):
            raise EOFError
        data += chunk
    return data
