"""One started template, from its first line to its last.

A single task runs the generator, and connections only send it messages. Otherwise a task group or a
context variable held across `yield` would break when another connection grades.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio

from hud.environment.grading_time import start_grading
from hud.environment.internals import internals_of
from hud.environment.serving.incidents import Incidents
from hud.environment.serving.network import Asked, TaskNetwork
from hud.environment.serving.yields import Result, grade_result, start_result, turn_result
from hud.environment.template import Template
from hud.environment.turn import Turn
from hud.protocol.errors import FAILED, INVALID_REQUEST, Failure, HudProtocolError, KnownFaultError
from hud.protocol.network import REFUSED
from hud.transport.limits import Limits

if TYPE_CHECKING:
    from hud.environment.saving import TaskFiles

logger = logging.getLogger(__name__)

# Errors are values here: an outcome may wait an hour for its reader, or never have one.
Outcome: TypeAlias = "asyncio.Future[Result | HudProtocolError]"
Generator: TypeAlias = AsyncGenerator[Any, Any]


class TemplateError(RuntimeError):
    """A template did not yield a prompt, a bounded number of turns, and then one score."""


class TurnNotSupportedError(KnownFaultError):
    """A template has another turn for a client that can't take one."""

    # Not the environment's, which would count against the agent, or go on to a verifier to be scored.
    fault = "infrastructure"


class _Stopped(Exception):
    """The episode was told to stop while its template was suspended."""


class Episode:
    """A running template.

    Attributes:
        prompt: The future of its first yield.
        grade: The future of what it makes of the current turn's answer: the score, or the next turn.
        prompted_artifacts: The artifacts of the latest prompt that named any.
        files: Its sandboxes, if it has any whose files can be saved.
        ended: Its task.
    """

    def __init__(
        self,
        template: Template[...],
        args: dict[str, Any],
        limits: Limits,
        network: Asked,
        after: "Episode | None",
        keeps_files: bool,
    ) -> None:
        """Start the template once `after` has ended. Arguments that don't fit raise here."""
        positional, named = template.parameters.check(args)
        loop = asyncio.get_running_loop()
        self.prompt: Outcome = loop.create_future()
        self.grade: Outcome = loop.create_future()
        self.incidents: Incidents | None = None
        self.prompted_artifacts: Any = None
        self.files: TaskFiles | None = None
        self._template, self._keeps_files = template, keeps_files
        self._network = TaskNetwork(template.env, network)
        self._grace = limits.teardown_timeout
        self._max_turns = limits.max_turns
        self._turn = 1
        self._client_takes_turns = False
        self._answer: Any = None
        self._grade_seconds: float | None = None
        self._mail = asyncio.Event()
        self._is_stopping = False
        self._is_working = False
        self._teardown_failure: Failure | None = None
        # The only scope that may surround the generator, whose own scopes stay open across `yield`.
        self._last_resort = anyio.CancelScope()
        self.ended: asyncio.Task[Failure | None] = loop.create_task(
            self._run(lambda: template.func(*positional, **named), after.ended if after else None)
        )

    @property
    def awaits_answer(self) -> bool:
        """Whether the agent has a turn now."""
        return self.prompt.done() and not (self._mail.is_set() or self.grade.done())

    def check_turn(self, turn: int | None) -> None:
        """Refuse an answer that is meant for another turn. A client that names none knows only the first."""
        if (turn or 1) != self._turn:
            message = f"this answer is for turn {turn or 1}, and the task is at turn {self._turn}"
            raise HudProtocolError(INVALID_REQUEST, message)

    def submit(self, answer: Any, seconds: float | None, turn: int | None) -> None:
        """Give the template the agent's answer, which starts grading. The client will wait for `seconds`."""
        self.check_turn(turn)
        self._answer, self._grade_seconds = answer, seconds
        self._client_takes_turns = turn is not None
        self._mail.set()

    def stop(self) -> None:
        """Run what follows the score, or else close the template. `ended` then gives any failure."""
        if self._is_stopping or self.ended.done():
            return
        self._is_stopping = True
        # A timer may call this, and outside a task anyio can't find the loop's clock.
        self._last_resort.deadline = self.ended.get_loop().time() + self._grace
        self._mail.set()
        if self._is_working:
            # Unlike a cancel scope, this interrupts once, so the author's `finally: await …` runs.
            self.ended.cancel()

    async def _run(
        self, create: Callable[[], Generator], after: "asyncio.Task[Any] | None"
    ) -> Failure | None:
        with self._last_resort:
            generator = None
            try:
                if after:
                    await asyncio.wait([after])
                await self._play(generator := create())
            except BaseException as error:
                self._note(error)
            try:
                if generator:
                    await generator.aclose()
            except BaseException as error:
                self._note(error)
        if self._last_resort.cancel_called:
            self._note(TimeoutError(f"its clean-up took over {self._grace:g} s (teardown_timeout)"))
        for outcome in (self.prompt, self.grade):
            if not outcome.done():
                outcome.set_result(HudProtocolError(FAILED, "the task was cancelled"))
        return self._teardown_failure

    async def _play(self, generator: Generator) -> None:
        incidents = self.incidents = await Incidents.from_now(internals_of(self._template.env))
        try:
            grade = await self._until_graded(generator, incidents)
        except Exception as error:
            if not self._is_stopping:
                await incidents.explain(error)
            raise
        finally:
            self._network.end()
        self.grade.set_result(await incidents.applied_to(grade))
        start_grading(None)

        # The grade leaves the process first, so that nothing in the clean-up can lose it.
        try:
            try:
                while not self._is_stopping:
                    self._mail.clear()
                    await self._mail.wait()
            except asyncio.CancelledError as cancellation:
                await generator.athrow(cancellation)
            else:
                await anext(generator)
        except StopAsyncIteration:
            return
        again = "a third time" if self._turn == 1 else "again after its score"
        raise TemplateError(f"the template {self._template.id} yielded {again}")

    async def _until_graded(self, generator: Generator, incidents: Incidents) -> Result:
        internals = internals_of(self._template.env)
        await self._network.begin()
        if internals.savable:
            from hud.environment.saving import TaskFiles

            self.files = TaskFiles(internals.savable, self._keeps_files)
        prompt = await self._step(generator, None, "it ended without yielding a prompt")
        internals.check_daemons()
        await incidents.raise_any()
        snapshots = {name: await tracker.snapshot() for name, tracker in internals.trackers.items()}
        if self.files:
            await self.files.note_start()
        self.prompt.set_result(started := start_result(prompt))
        self.prompted_artifacts = started.get("artifacts")

        no_score = "it yielded a prompt, but ended without yielding a score"
        turn = None
        for _ in range(self._max_turns):
            changes = {}
            try:
                if turn:
                    await self._network.enter("agent")
                    if self.files and self._keeps_files:
                        await self.files.note_start()
                    await self._give(turn)
                await self._receive()
                start_grading(self._grade_seconds)
                await internals.settle_daemons()
                await self._network.enter("grading")
                for name, snapshot in snapshots.items():  # Any answer may turn out to be the last.
                    changes[name] = await internals.trackers[name].changes_since(snapshot)
            except asyncio.CancelledError as cancellation:
                # One of the template's own scopes did this, and only it can report the cause.
                value = await self._step(generator, cancellation, no_score)
            else:
                internals.check_daemons()
                value = await self._step(generator, self._template.read_answer(self._answer), no_score)
            internals.check_daemons()
            if not isinstance(value, Turn):
                additions = {"file_changes": changes, REFUSED: await self._network.refusals()}
                return grade_result(value, {key: it for key, it in additions.items() if it})
            turn = value
        raise TemplateError(
            f"the template {self._template.id} gave no score in {self._max_turns} turns (max_turns)"
        )

    async def _give(self, turn: Turn) -> None:
        """Reply to the current turn's answer with the next turn."""
        await self._receive()  # The template may have stopped waiting for that answer, which is then dropped.
        if not self._client_takes_turns:
            raise TurnNotSupportedError(
                f"the template {self._template.id} has another turn for the agent, which this client can't "
                "take; run it with `hud eval` or `Taskset.run`, from a release that has `Turn`"
            )
        result = turn_result(turn)
        self.prompted_artifacts = result["next_turn"].get("artifacts") or self.prompted_artifacts
        self._turn += 1
        self._mail.clear()
        self.grade.set_result(result)
        self.grade = self.grade.get_loop().create_future()

    async def _receive(self) -> None:
        await self._mail.wait()
        if self._is_stopping:
            raise _Stopped

    async def _step(self, generator: Generator, message: Any, if_it_ends: str) -> Any:
        if self._is_stopping:
            raise _Stopped
        self._is_working = True
        try:
            if isinstance(message, asyncio.CancelledError):
                value = await generator.athrow(message)
            else:
                value = await generator.asend(message)
        except StopAsyncIteration:
            raise TemplateError(f"the template {self._template.id} must yield twice: {if_it_ends}") from None
        finally:
            self._is_working = False
        if self._is_stopping:  # What a template yields after it swallowed our interruption is no grade.
            raise _Stopped
        return value

    def _note(self, error: BaseException) -> None:
        """Give the error to whoever waits for the step that failed, or else keep it for `ended`."""
        if isinstance(error, KeyboardInterrupt):
            raise error
        # Closing a generator through a task group wraps the `GeneratorExit` in a group.
        expected = (
            (GeneratorExit, _Stopped, asyncio.CancelledError) if self._is_stopping else (GeneratorExit,)
        )
        _, unexpected = BaseExceptionGroup("", [error]).split(expected)
        if unexpected is None:
            return
        failure = Failure.of(unexpected.exceptions[0])
        if not self._is_stopping and not self.grade.done():
            if not self.prompt.done():
                self.prompt.set_result(failure.to_reply())
            self.grade.set_result(failure.to_reply())
        elif self._teardown_failure is None:
            self._teardown_failure = failure
            logger.warning("the clean-up of %s failed: %s\n%s", self._template.id, failure, failure.traceback)
