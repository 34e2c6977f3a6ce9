"""What the host can do with an attached container."""

import asyncio
import itertools
import socket
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

from hud._async.tasks import cancel_and_join
from hud._process import Tail
from hud.eval.containers.errors import ContainerLostError, failure
from hud.eval.containers.images.image import Image
from hud.eval.containers.limits import Limits, Shortages
from hud.eval.containers.running import Running
from hud.protocol.address import endpoint_of
from hud.protocol.capability import Capability
from hud.protocol.errors import EnvironmentFailedError
from hud.protocol.relayed import RelayedCapability
from hud.sandbox.guest import GuestSandbox
from hud.sandbox.wire import Field, GuestAddress, RefusedError, encode, send_request, string

_POLL_SECONDS = 0.02
_LAST_WORDS_SECONDS = 2
_CROWDED_SECONDS = 20
# The guest and the proxy listen from here up.
_FIRST_OWN_PORT = 65_500


@dataclass
class Status:
    """What the guest reports of a container.

    Attributes:
        ports: The TCP ports that are listened on.
        processes: The names of its processes.
        exit_code: That of the image's own command, once it has ended.
        unstarted: Why that command could not be run.
        unfenced: Why its servers could not be kept to its loopback.
        is_alone: Whether the guest is surely its only process.
        is_asleep: Whether one of its processes is `sleep infinity`.
    """

    ports: set[int] = field(default_factory=set)
    processes: list[str] = field(default_factory=list)
    exit_code: int | None = None
    unstarted: str = ""
    unfenced: str = ""
    is_alone: bool = False
    is_asleep: bool = False

    @property
    def server_ports(self) -> list[int]:
        """The `ports` in order, without those of the guest and the proxy."""
        return sorted(port for port in self.ports if port < _FIRST_OWN_PORT)

    @classmethod
    def of(cls, lines: Sequence[str]) -> Self:
        """Read the guest's answer to `status`."""
        pairs = [line.partition(" ")[::2] for line in lines]
        last = dict(pairs)
        return cls(
            {int(value) for kind, value in pairs if kind == "port"},
            [value for kind, value in pairs if kind == "process"],
            int(last["exited"]) if "exited" in last else None,
            last.get("unstarted", ""),
            last.get("unfenced", ""),
            "alone" in last,
            "asleep" in last,
        )


class AttachedContainer(GuestSandbox):
    """A container whose first process is the guest. A `Backend` makes one.

    Commands run as the image's user, in its folder. Whatever finds that the container has gone raises
    `ContainerLostError`.
    """

    def __init__(
        self,
        container: Running,
        image: Image,
        guest: GuestAddress,
        env: Mapping[str, str],
        limits: Limits,
    ) -> None:
        self.container = container
        self.image = image
        self.guest = guest
        self.env = env
        self.argv = image.argv
        exposed = (port.partition("/") for port in image.config.get("ExposedPorts") or ())
        self.ports = sorted(
            int(port) for port, _, kind in exposed if port.isdecimal() and kind in ("tcp", "")
        )
        self.limits = limits
        self.withholds_net_admin = False
        self.companions = itertools.count(1)
        self._noted = Tail()
        self._idle: list[socket.socket] | None = None
        self._lost: asyncio.Future[ContainerLostError] = asyncio.get_running_loop().create_future()

    @property
    def cwd(self) -> str:
        return self.image.config.get("WorkingDir") or "/"

    @property
    def user(self) -> str:
        """The image's user, as Docker's `USER` spells it."""
        return self.image.config.get("User") or "0:0"

    @property
    def has_died_of_its_limit(self) -> bool:
        """Whether it has ended by using up the memory that its author gave it."""
        end = self.container.exit
        return bool(end and end.is_out_of_memory and self.limits.memory_mb)

    def check(self) -> None:
        if self._lost.done():
            raise self._lost.result()
        if end := self.container.exit:
            raise ContainerLostError(str(end))

    async def connect(self, *request: Field) -> socket.socket:
        return await self.guest.open(*request)

    @contextmanager
    def reusing_connections(self) -> Iterator[None]:
        """Keep those of `ask` for this block. It is for a local guest, where no router drops them."""
        self._idle = idle = list[socket.socket]()
        try:
            yield
        finally:
            self._idle = None
            for line in idle:
                line.close()

    async def ask(self, *request: Field) -> list[str]:
        is_reused = bool(self._idle)
        line = self._idle.pop() if self._idle else await self._open(*request)
        with ExitStack() as closing:
            closing.enter_context(line)
            try:
                if is_reused:
                    await send_request(line, string(encode(*request)))
            except RefusedError:
                raise
            except OSError as error:
                raise await self.lose(error) from error
            answer = await self._answer(line)
            if self._idle == []:
                self._idle.append(line)
                closing.pop_all()
        return answer

    def output(self) -> str:
        """The end of what the image's command has printed, and then of what was noted."""
        return self.container.output() + self._noted.text()

    def note_output(self, chunk: bytes) -> None:
        """Keep what another process printed, to show after the container's own output."""
        self._noted.add(chunk)

    def publish(self, capability: Capability) -> Capability:
        """Give an `Environment` the route to a daemon in the container, whose bytes never reach Python."""
        return RelayedCapability.of(capability, self.guest.tunnel_to(endpoint_of(capability.url)[1]))

    async def status(self) -> Status:
        """Ask the guest for the container's ports and processes."""
        return Status.of(await self.ask("status"))

    async def shortages(self) -> Shortages:
        """Ask the guest what the container has run out of."""
        return Shortages.of(await self._insist("limits"))

    async def end_processes(self) -> None:
        await self._insist("end")

    async def set_firewall(self, *, is_closed: bool) -> list[tuple[str, int]]:
        """Close or open it, and give each address and port that it has refused since the last call."""
        refused = (line.partition(":") for line in await self._insist("firewall", is_closed))
        return [(host, int(port)) for host, _, port in refused]

    async def shell(self) -> str | None:
        """Give the path of bash, or else of sh, if the image has one."""
        return next(iter((await self.which(["bash", "sh"])).values()), None)

    async def peek(self, path: str) -> str | None:
        """Give `absent`, or `empty` for an empty folder. That is far quicker than listing it."""
        return next(iter(await self.ask("peek", path)), None)

    async def try_status(self) -> Status | None:
        """Give the status, or None if the guest is not listening yet."""
        with suppress(OSError):
            return Status.of(await self.guest.ask("status"))
        return None

    async def listening(self) -> set[int]:
        """Give the TCP ports that are listened on."""
        return (await self.status()).ports

    async def wait_for_ports(self, ports: Collection[int], seconds: float, any_will_do: bool = False) -> None:
        """Wait until the ports are listened on.

        Raises:
            EnvironmentFailedError: `seconds` have passed, or all that could listen has ended.
        """
        deadline = time.monotonic() + seconds
        while ports:
            status = await self.status()
            missing = sorted(set(ports) - status.ports)
            if not missing or (any_will_do and len(missing) < len(set(ports))):
                return
            # A command that succeeds may have left a daemon, which is still starting.
            is_over = status.exit_code is not None or not self.argv
            has_ended = status.exit_code or (is_over and not status.processes)
            if has_ended or time.monotonic() > deadline:
                raise await self._never_listened(missing, status, None if has_ended else seconds)
            await asyncio.sleep(_POLL_SECONDS)

    async def lost(self) -> ContainerLostError:
        """Wait until the container has ended, or can't be reached."""
        ending = asyncio.create_task(self.container.wait())
        try:
            either: list[asyncio.Future[Any]] = [ending, self._lost]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_join(ending)
        return self._lost.result() if self._lost.done() else ContainerLostError(str(self.container.exit))

    async def lose(self, error: OSError) -> ContainerLostError:
        """Give it up, since a connection to the guest failed. Nothing inside can end the guest."""
        end = await self.container.wait(_LAST_WORDS_SECONDS)
        if not self._lost.done():
            self._lost.set_result(ContainerLostError(str(end or f"the container can't be reached: {error}")))
        return self._lost.result()

    async def _insist(self, *request: Field) -> list[str]:
        """The guest refuses while the agent holds every process, and soon ends those by itself."""
        give_up_at = time.monotonic() + _CROWDED_SECONDS
        while time.monotonic() < give_up_at:
            with suppress(RefusedError):
                return await self.ask(*request)
            await asyncio.sleep(_POLL_SECONDS)
        return await self.ask(*request)

    async def _never_listened(
        self, missing: Sequence[int], status: Status, seconds: float | None
    ) -> EnvironmentFailedError:
        message = f"{self.image.name} never listened on port {' or '.join(map(str, missing))}"
        if seconds is not None:
            message += f" in {seconds:.3g} s (startup_timeout_s)"
        else:
            await self.container.wait(0.25)  # Its last words come by way of the engine.
            ending = f"exited with code {status.exit_code}" if self.argv else "is empty"
            message += f": its command {ending}"
        if others := status.server_ports:
            message += f"; it listens on {', '.join(map(str, others))}"
        return failure("PortNotOpened", message, self.output())
