"""The host's hold on its reaper."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Self

from docker.tls import TLSConfig

from hud._advice import warn_once
from hud._process import Watchdog
from hud.eval.docker.api.endpoint import Endpoint

CREATING, IDLE = b"+", b"-"
# The pause spares a short batch the cost of starting a second Python.
_START = 'sleep 2; exec "$0" -P -m hud.eval.docker.cleanup.reaper "$1"'


@dataclass(frozen=True)
class Orders:
    """What a reaper is told: which engine to reach, whose resources to remove, and whom to outlive."""

    host: str
    tls: dict[str, Any] | None
    labels: dict[str, str]
    host_pid: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the orders from the reaper's command line."""
        return cls(**json.loads(text))

    def endpoint(self) -> Endpoint:
        """The engine's address, with its certificates."""
        return Endpoint(self.host, TLSConfig(**self.tls) if self.tls else None)


class Lifeline:
    """Starts the reaper as a watchdog, and tells it when the engine is making something."""

    def __init__(self, endpoint: Endpoint, labels: dict[str, str]) -> None:
        tls = endpoint.tls
        files = {"client_cert": tls.cert, "ca_cert": tls.ca_cert, "verify": tls.verify} if tls else None
        orders = Orders(endpoint.host, files, labels, os.getpid())
        self._creations = 0
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path[1:]))}
        self._reaper = Watchdog(_START, sys.executable, json.dumps(asdict(orders)), env=env)
        os.set_blocking(self._reaper.input.fileno(), False)

    @contextmanager
    def creating(self) -> Iterator[None]:
        """If the host dies in this block, the reaper waits for what the engine is yet to make."""
        self._creations += 1
        self._tell(CREATING)
        try:
            yield
        finally:
            self._creations -= 1
            if not self._creations:
                self._tell(IDLE)

    def dismiss(self) -> None:
        """End the reaper. Until it has gone, it may make one more lease."""
        self._reaper.dismiss()

    def let_go(self) -> None:
        """Have the reaper remove what is left, in its own time."""
        self._reaper.input.close()
        process = self._reaper.process
        process.returncode = process.poll() or 0  # It is meant to run on, so Popen needn't warn.

    def _tell(self, news: bytes) -> None:
        try:
            self._reaper.input.write(news)
        except BrokenPipeError:
            warn_once("the process that removes containers after a crash has ended; `hud clean` does so too")
        except ValueError:  # The batch has ended.
            pass
