"""What the host and its processes say to each other: JSON objects, one to a line."""

import json
import os
import socket
from contextlib import suppress
from typing import Any

# Sent on a lifeline, this asks for an orderly end. Closing the lifeline asks for a quick one.
STOP = b"."
HURRIED_SECONDS = 3


def line_of(**message: Any) -> bytes:
    """Encode one message."""
    return json.dumps(message).encode() + b"\n"


def tell(peer: socket.socket, **message: Any) -> None:
    """Send one message, blocking if need be."""
    with suppress(OSError):  # The host has gone, and the keeper is about to act on that.
        peer.sendall(line_of(**message))


def receive_descriptors(peer: socket.socket) -> list[int]:
    """Receive one byte, and give the descriptors that came with it. There are none if nothing came."""
    try:
        descriptors = socket.recv_fds(peer, 1, 3)[1]
    except OSError:
        return []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


def hear(peer: socket.socket) -> dict[str, Any]:
    """Block for one message, and read no further. It is empty if the host has gone."""
    line = b""
    with suppress(OSError):
        while waiting := peer.recv(65_536, socket.MSG_PEEK):
            line += peer.recv(waiting.find(b"\n") + 1 or len(waiting))
            if line.endswith(b"\n"):
                return dict(json.loads(line))
    return {}
