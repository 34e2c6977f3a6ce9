"""Handing a request to a keeper whose last rollout has ended, which saves a fork and an exit.

Such a keeper makes a socket pair, and sends one end to the server as an offer. A request comes back over it.
"""

import socket
from contextlib import suppress

from hud.eval.providers.forking.messages import receive_descriptors

_IDLE_SECONDS = 1


class IdleKeepers:
    """The server's queue of offers. Closing it ends the keepers that wait."""

    def __init__(self) -> None:
        self._offers, self._entrance = socket.socketpair(type=socket.SOCK_DGRAM)
        self._offers.setblocking(False)
        self._entrance.setblocking(False)

    def hand_over(self, descriptors: list[int]) -> bool:
        """Pass a request to a keeper, and say whether one was waiting."""
        while offer := receive_descriptors(self._offers):
            with socket.socket(fileno=offer[0]) as keeper, suppress(OSError):  # It has stopped waiting.
                socket.send_fds(keeper, [b"."], descriptors)
                return True
        return False

    def close(self) -> None:
        self._offers.close()
        self._entrance.close()

    def leave(self) -> socket.socket:
        """Close a new keeper's copy of the queue, and give the socket on which it makes offers."""
        self._offers.close()
        return self._entrance


def next_request(entrance: socket.socket) -> list[int]:
    """Offer this keeper to the server, and give the descriptors of a request if one comes soon."""
    with suppress(OSError):  # The server has gone, or has enough offers.
        line, offer = socket.socketpair()
        with line:
            with offer:
                socket.send_fds(entrance, [b"."], [offer.fileno()])
            line.settimeout(_IDLE_SECONDS)
            if descriptors := receive_descriptors(line):
                return descriptors
            # From here the server's send fails, so no request is lost.
            line.shutdown(socket.SHUT_RD)
            return receive_descriptors(line)
    return []
