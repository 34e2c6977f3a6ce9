"""What runs in an actor: one provider, and the same attempts as on one machine.

Ray calls it from threads of its own. The rollouts have an event loop in another, so an agent that blocks
that loop doesn't make the worker look dead.
"""

import asyncio
import importlib
import logging
import os
import pickle
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from hud._advice import warn_once
from hud._async.tasks import ManagedContext, cancel_and_join
from hud._secrets import Secrets, secrets_in
from hud.agents.base import AgentFunction
from hud.agents.record import record_error
from hud.agents.run import live_state
from hud.eval.common.batch import batch
from hud.eval.common.circumstances import on_ray
from hud.eval.providers.router import Router
from hud.eval.ray.archives import FileCopies
from hud.eval.ray.messages import (
    Cancel,
    Files,
    Forget,
    Log,
    Opening,
    Play,
    RowProviders,
    Update,
    Video,
    WorkerCommand,
    WorkerEvent,
)
from hud.eval.ray.pickling import Pickled
from hud.eval.ray.reports import Positions, Reporter
from hud.eval.rollouts.attempt import Attempt
from hud.protocol.errors import Failure
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task
from hud.sandbox.saving.pack import Pack

_PROGRESS_SECONDS = 0.25
_FILES_BYTES = 4 * 1024**2
_MOST_WAITING_PARTS = 8
# With no events for this long it answers anyway, to show that it is alive.
_QUIET_SECONDS = 2
# A grade waits this long for its rollout's end, and then the two need only one report.
_TEARDOWN_SECONDS = 0.02
_NOTHING_TO_LOAD = Task.model_construct(env="", id="", slug="")


@dataclass(frozen=True)
class _Agent:
    call: AgentFunction
    classes: Positions
    secrets: Secrets


@dataclass(frozen=True)
class _Rollout:
    attempt: Attempt
    reporter: Reporter
    known_secrets: Secrets

    @property
    def secrets(self) -> Secrets:
        """What to redact here. The driver finds those of the bindings itself."""
        return Secrets(self.attempt.secrets(), self.known_secrets)


class Worker:
    """The worker's end of `WorkerHandle`.

    A method that runs the user's code returns its failure as text, which the driver can always read.
    """

    def __init__(self) -> None:
        self._copies = FileCopies()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._keep_looping, name="hud-rollouts", daemon=True).start()
        self._events: queue.SimpleQueue[WorkerEvent] = queue.SimpleQueue()
        # Held from making a report to queueing it, since each builds on the last.
        self._reporting = threading.Lock()
        self._next_progress = 0.0
        self._unreported_grades: deque[tuple[float, int]] = deque()
        self._early_commands: dict[int, list[WorkerCommand]] = {}
        self._next_sequence = 0
        self._secrets = Secrets()
        self._router = Router()
        self._batch: ManagedContext[Context] | None = None
        self._context = Context()
        self._agents: dict[int, _Agent] = {}
        self._running: dict[int, _Rollout] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}

    def unpack(self, path: Path, data: bytes) -> None:
        self._copies.unpack(path, data)
        importlib.invalidate_caches()

    def open(self, opening: Opening) -> Failure | None:
        os.environ.update(opening.variables)
        self._secrets = Secrets(((it, opening.variables[it]) for it in opening.secrets), Secrets.of())
        self._copies[opening.folder].mkdir(parents=True, exist_ok=True)
        os.chdir(self._copies[opening.folder])
        sys.path += (str(self._copies[folder]) for folder in opening.import_path)
        logger = logging.getLogger("hud")
        logger.setLevel(opening.log_level)
        logger.addHandler(_Forwarder(self._for_driver, self._events))
        logger.propagate = False
        return self._try(lambda: self._open(opening.provider))

    def load(self, number: int, pickled: Pickled) -> Failure | None:
        def load() -> None:
            agent, classes = pickled.open(self._copies)
            positions = {id(kind): position for position, kind in enumerate(classes)}
            self._agents[number] = _Agent(
                agent, positions, Secrets(secrets_in(agent, "agent"), self._secrets)
            )

        return self._try(load)

    def execute(self, commands: bytes) -> None:
        self._loop.call_soon_threadsafe(self._execute_in_turn, *pickle.loads(commands))

    def events(self, commands: bytes) -> bytes:
        """Wait for some events. Steps are gathered a few times a second, so a quick rollout pays nothing."""
        self.execute(commands)
        events: list[WorkerEvent] = []
        give_up_at = time.monotonic() + _QUIET_SECONDS
        while not events and (now := time.monotonic()) < give_up_at:
            if now >= self._next_progress:
                self._next_progress = now + _PROGRESS_SECONDS
                self._report_progress()
            while self._unreported_grades and now >= self._unreported_grades[0][0]:
                self._report(self._unreported_grades.popleft()[1], "graded")
            with suppress(queue.Empty):
                events.append(self._events.get(timeout=_TEARDOWN_SECONDS))
                while True:
                    events.append(self._events.get_nowait())
        return pickle.dumps(events)

    def close(self) -> None:
        self._try(lambda: self._on_loop(self._close()))
        self._copies.remove()

    def _keep_looping(self) -> None:
        """Run the event loop, and again after an exit that asyncio lets out, or every rollout would hang."""
        while True:
            try:
                self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as error:
                warn_once(f"code on a worker raised {error!r}; the worker carries on")

    def _try(self, work: Callable[[], None]) -> Failure | None:
        try:
            work()
        except (Exception, SystemExit) as error:
            failure = Failure.of(error)
            message, traceback = map(self._for_driver, (failure.message, failure.traceback))
            return Failure(failure.type, message, traceback)
        return None

    def _on_loop(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _for_driver(self, text: str) -> str:
        return self._secrets.redact(text).replace(str(self._copies.root), "")

    def _open(self, pickled: Pickled) -> None:
        self._router = Router.of(pickled.open(self._copies)[0])
        self._secrets = Secrets(self._router.secrets(), self._secrets)
        self._on_loop(self._enter())

    async def _enter(self) -> None:
        self._batch = ManagedContext(_long_batch(self._router))
        self._context = await self._batch.value()

    async def _close(self) -> None:
        await cancel_and_join(*self._tasks.values())
        if self._batch:
            await self._batch.close()

    def _execute_in_turn(self, sequence: int, commands: list[WorkerCommand]) -> None:
        """Run commands in the order sent. Ray's threads may swap two calls, and so a start and its cancel."""
        self._early_commands[sequence] = commands
        while self._next_sequence in self._early_commands:
            for command in self._early_commands.pop(self._next_sequence):
                self._loop.call_soon(self._execute, command)
            self._next_sequence += 1

    def _execute(self, command: WorkerCommand) -> None:
        match command:
            case Play():
                self._start(command)
            case Cancel(rollout) if rollout in self._tasks:
                self._tasks[rollout].cancel()
            case Forget(agent):
                self._agents.pop(agent, None)

    def _start(self, command: Play) -> None:
        agent, failure = self._agents[command.agent], None
        try:
            (task, providers), _ = command.row.open(self._copies)
            router = Router(partial(_start_by, providers), is_fallback=True) if providers else self._router
        except Exception as error:
            task, failure = _NOTHING_TO_LOAD, error
        attempt = Attempt(task, command.timeouts, command.job_id, command.group_id)
        attempt.run.trace.trace_id = command.trace_id
        if command.keeps_files:
            live_state(attempt.run).keep_files = partial(self._send_files, command.rollout)
        if command.records_video:
            live_state(attempt.run).write_video = lambda *part: self._events.put(
                Video(command.rollout, *part)
            )
        reporter = Reporter(attempt.run, agent.classes, self._copies.root)
        self._running[command.rollout] = _Rollout(attempt, reporter, agent.secrets)
        if failure:
            record_error(attempt.run, failure, "placement")
            self._report(command.rollout, "ended")
            return
        attempt.on_graded = lambda: self._unreported_grades.append(
            (time.monotonic() + _TEARDOWN_SECONDS, command.rollout)
        )
        playing = self._loop.create_task(attempt.play(agent.call, router), context=self._context.copy())
        playing.add_done_callback(lambda _: self._report(command.rollout, "ended"))
        self._tasks[command.rollout] = playing

    async def _send_files(self, number: int, pack: Pack) -> None:
        reader = pack.reader()
        while data := await asyncio.to_thread(reader.read, _FILES_BYTES):
            self._events.put(Files(number, data))
            while self._events.qsize() > _MOST_WAITING_PARTS:
                await asyncio.sleep(_TEARDOWN_SECONDS)
        self._events.put(Files(number, b""))

    def _report(self, number: int, stage: Literal["graded", "ended"]) -> None:
        with self._reporting:
            if (rollout := self._running.get(number)) is None:
                return
            if stage == "ended":
                del self._running[number]
                self._tasks.pop(number, None)
            report = rollout.reporter.outcome(rollout.attempt.phase, rollout.secrets)
            self._events.put(Update(number, stage, report))

    def _report_progress(self) -> None:
        for number, rollout in self._running.copy().items():
            with self._reporting:
                phase = rollout.attempt.phase
                if number in self._running and rollout.reporter.has_changed(phase):
                    self._events.put(
                        Update(number, "running", rollout.reporter.progress(phase, rollout.secrets))
                    )


def _start_by(providers: RowProviders, task: Task) -> AbstractAsyncContextManager[Runtime]:
    return next((provider for row, provider in providers if row is task), Router())(task)


@asynccontextmanager
async def _long_batch(router: Router) -> AsyncIterator[Context]:
    """One batch for the worker's whole life. It yields the context that rollouts are to run in."""
    with on_ray():
        async with batch(router.open_batch(None)):
            yield copy_context()


class _Forwarder(logging.Handler):
    """Sends the SDK's log to the driver."""

    def __init__(self, redact: Callable[[str], str], events: "queue.SimpleQueue[WorkerEvent]") -> None:
        super().__init__()
        self._redact = redact
        self._events = events

    def emit(self, record: logging.LogRecord) -> None:
        self._events.put(Log(record.name, record.levelno, self._redact(self.format(record))))
