"""The driver's end of one worker."""

import asyncio
import itertools
import logging
import pickle
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import hud
from hud._advice import warn_once
from hud._async.tasks import cancel_and_join
from hud.eval.common.errors import HostError
from hud.eval.common.once import Once
from hud.eval.ray.cluster import Cluster
from hud.eval.ray.errors import UnsendableError, WorkerLostError
from hud.eval.ray.messages import Files, Forget, Log, Opening, Play, Update, Video, WorkerCommand, WorkerEvent
from hud.eval.ray.needs import Needs
from hud.eval.ray.pickling import Pickled
from hud.protocol.errors import Failure

_SILENT_SECONDS = 60
_PING_SECONDS = 5
_CLOSE_SECONDS = 330
# An idle worker is asked for events this much later, so that the next rollout can go with the question.
_LINGER_SECONDS = 0.05


class WorkerHandle:
    """One worker. Each rollout that listens is given its updates, or else the error that ended it."""

    def __init__(self, cluster: Cluster, actor: Any, needs: Needs, slots: int) -> None:
        self.needs = needs
        self.slots = slots
        self.taken = 0
        self.node_id: str | None = None
        self.host = "a node"
        self.is_open = False
        self.listeners: dict[int, Callable[[Update | Files | Video | WorkerLostError], None]] = {}
        self._cluster = cluster
        self._actor = actor
        self._has_begun = False
        self._lost: WorkerLostError | None = None
        self._commands: list[WorkerCommand] = []
        self._has_commands = asyncio.Event()
        self._sequence = itertools.count()
        self._unended = 0
        self._lingering: asyncio.Future[None] | None = None
        self._done_once = Once()

    async def greet(self) -> None:
        """Wait until Ray has started it on a node, and check its version."""
        self.node_id, self.host, version = await self._reply(self._actor.hello)
        if version != hud.__version__:
            has = f"has version {version} of the SDK" if version else "lacks the SDK"
            raise HostError(
                f"the Ray node {self.host} {has}, and this process has {hud.__version__}; "
                "install the same wheels on every node, with hud-eval's extra `ray`"
            )

    async def open(self, opening: Opening, archives: Iterable[tuple[Path, Any]]) -> None:
        """Send the files and start the provider. That may take long, but the worker must go on answering."""
        work = asyncio.create_task(self._open(opening, archives))
        try:
            while not (await asyncio.wait([work], timeout=_PING_SECONDS))[0]:
                await self._prompt_reply(self._actor.hello)
        finally:
            await cancel_and_join(work)
            _ = work.cancelled() or work.exception()
        work.result()

    async def _open(self, opening: Opening, archives: Iterable[tuple[Path, Any]]) -> None:
        try:
            await self._reply(self._actor.begin)
        except WorkerLostError as error:
            if isinstance(cause := error.__cause__, ImportError):
                raise HostError(
                    f"the Ray node {self.host} needs hud-eval's extra `ray`: {cause.name}"
                ) from error
            raise
        self._has_begun = True
        await self.unpack(archives)
        if failure := await self._call("open", opening):
            raise _with_traceback(HostError(f"the provider can't start on {self.host}: {failure}"), failure)
        self.is_open = True

    async def unpack(self, archives: Iterable[tuple[Path, Any]]) -> None:
        for path, data in archives:
            await self._once(path, lambda: self._call("unpack", path, data))  # noqa: B023

    async def load(self, number: int, agent: Pickled) -> None:
        async def load() -> None:
            if failure := await self._call("load", number, agent):
                error = UnsendableError(f"the agent can't be loaded on {self.host}: {failure}")
                raise _with_traceback(error, failure)

        await self._once(number, load)

    async def forget(self, agent: int) -> None:
        if await self._done_once.forget(agent):
            self.send(Forget(agent))

    def send(self, command: WorkerCommand) -> None:
        self._commands.append(command)
        self._unended += isinstance(command, Play)
        if not self._stop_lingering():
            self._has_commands.set()

    def check(self) -> None:
        if self._lost:
            raise WorkerLostError(str(self._lost))

    async def serve(self) -> None:
        """Carry commands and events until the worker is lost."""
        pumps = [asyncio.create_task(self._send_commands()), asyncio.create_task(self._take_events())]
        try:
            for ended in (await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        except WorkerLostError as error:
            self._lost = error
            raise
        finally:
            self.is_open = False
            await cancel_and_join(*pumps)

    async def close(self) -> None:
        """Let the provider clean up, if the worker can still be asked."""
        was_lost, self.is_open = self._lost is not None, False
        self._lost = self._lost or WorkerLostError(f"the worker on {self.host} was stopped")
        for listener in list(self.listeners.values()):
            listener(self._lost)
        await self._done_once.close()
        try:
            if self._has_begun and not was_lost:
                with suppress(WorkerLostError, TimeoutError):
                    await asyncio.wait_for(self._call("close"), _CLOSE_SECONDS)
        finally:
            self._cluster.kill(self._actor)

    async def _once(self, key: Hashable, work: Callable[[], Awaitable[None]]) -> None:
        self.check()
        try:
            await self._done_once.call(key, work)
        except Exception:
            self.check()  # The worker's loss says more than the call that it cut short.
            raise
        self.check()

    async def _send_commands(self) -> None:
        """Send the commands that come while a call for events is out, in one call at a time."""
        while await self._has_commands.wait():
            self._has_commands.clear()
            if self._commands:
                await self._reply(self._actor.execute, self._next_commands())

    def _next_commands(self) -> bytes:
        """Pickle the waiting commands, since Ray spends far longer than pickle on anything but bytes."""
        commands, self._commands = self._commands, []
        return pickle.dumps((next(self._sequence), commands))

    async def _linger(self) -> None:
        loop = asyncio.get_running_loop()
        self._lingering = loop.create_future()
        timer = loop.call_later(_LINGER_SECONDS, self._stop_lingering)
        try:
            await self._lingering
        finally:
            timer.cancel()

    def _stop_lingering(self) -> bool:
        if self._lingering is None or self._lingering.done():
            return False
        self._lingering.set_result(None)
        return True

    async def _take_events(self) -> None:
        while True:
            if not self._unended and not self._commands:
                await self._linger()
            events: list[WorkerEvent] = pickle.loads(
                await self._prompt_reply(self._actor.events, self._next_commands())
            )
            for item in events:
                if not isinstance(item, Log):
                    self._unended -= isinstance(item, Update) and item.stage == "ended"
                    if listener := self.listeners.get(item.rollout):
                        listener(item)
                elif item.logger == "hud" and item.level == logging.WARNING:
                    warn_once(item.text)
                else:
                    logging.getLogger(item.logger).log(item.level, "%s", item.text)

    async def _prompt_reply(self, method: Any, *arguments: object) -> Any:
        asking = asyncio.create_task(self._reply(method, *arguments))
        try:
            # In turns of the loop, so that this process's own stalls are not taken for the worker's.
            for _ in range(_SILENT_SECONDS):
                if (await asyncio.wait([asking], timeout=1))[0]:
                    return asking.result()
        finally:
            await cancel_and_join(asking)
        raise WorkerLostError(f"the worker on {self.host} has not answered for {_SILENT_SECONDS} s")

    async def _call(self, method: str, *arguments: object) -> Any:
        return await self._reply(self._actor.call, method, *arguments)

    async def _reply(self, method: Any, *arguments: object) -> Any:
        try:
            reply = method.remote(*arguments).future()
            reply.cancel = lambda: False  # Ray Client prints a traceback if it answers one that is cancelled.
            return await asyncio.wrap_future(reply)
        except Exception as error:
            raise self._loss(error) from error

    def _loss(self, error: Exception) -> WorkerLostError:
        # Ray's message begins with the actor's many ids, on indented lines, and ends with the cause.
        lines = [line for line in str(error).splitlines() if line.strip() and not line[0].isspace()]
        return WorkerLostError(f"the worker on {self.host} was lost: {lines[-1] if lines else repr(error)}")


def _with_traceback(error: HostError, failure: Failure) -> HostError:
    error.add_note(f"\nOn the worker:\n{failure.traceback}")
    return error
