"""One started template, from its first line to its last.

A single task runs the generator, and connections only send it messages. Otherwise a task group or a
context variable held across `yield` would break when another connection grades.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeAlias

import anyio

from hud.environment.grading_time import start_grading
from hud.environment.internals import internals_of
from hud.environment.serving.incidents import Incidents
from hud.environment.serving.yields import Result, grade_result, start_result
from hud.environment.template import Template
from hud.protocol.errors import FAILED, Failure, HudProtocolError

logger = logging.getLogger(__name__)

# Errors are values here: an outcome may wait an hour for its reader, or never have one.
Outcome: TypeAlias = "asyncio.Future[Result | HudProtocolError]"
Generator: TypeAlias = AsyncGenerator[Any, Any]


class TemplateError(RuntimeError):
    """A template did not yield exactly twice."""


class _Stopped(Exception):
    """The episode was told to stop while its template was suspended."""


class Episode:
    """A running template. `prompt` and `grade` are futures of its two yields, and `ended` is its task."""

    def __init__(
        self, template: Template[...], args: dict[str, Any], grace: float, after: "Episode | None" = None
    ) -> None:
        """Start the template once `after` has ended. Arguments that don't fit raise here."""
        positional, named = template.parameters.check(args)
        loop = asyncio.get_running_loop()
        self.prompt: Outcome = loop.create_future()
        self.grade: Outcome = loop.create_future()
        self.incidents: Incidents | None = None
        self._template = template
        self._grace = grace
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

    def submit(self, answer: Any, seconds: float | None) -> None:
        """Give the template the agent's answer, which starts grading. The client will wait for `seconds`."""
        self._answer, self._grade_seconds = answer, seconds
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
        raise TemplateError(f"the template {self._template.id} yielded a third time")

    async def _until_graded(self, generator: Generator, incidents: Incidents) -> Result:
        internals = internals_of(self._template.env)
        prompt = await self._step(generator, None, "it ended without yielding a prompt")
        internals.check_daemons()
        await incidents.raise_any()
        snapshots = {name: await tracker.snapshot() for name, tracker in internals.trackers.items()}
        self.prompt.set_result(start_result(prompt))

        changes = {}
        no_score = "it yielded a prompt, but ended without yielding a score"
        try:
            await self._receive()
            start_grading(self._grade_seconds)
            await internals.settle_daemons()
            for name, snapshot in snapshots.items():
                changes[name] = await internals.trackers[name].changes_since(snapshot)
        except asyncio.CancelledError as cancellation:
            # One of the template's own scopes did this, and only it can report the cause.
            score = await self._step(generator, cancellation, no_score)
        else:
            internals.check_daemons()
            score = await self._step(generator, self._template.read_answer(self._answer), no_score)
        internals.check_daemons()
        return grade_result(score, {"file_changes": changes} if changes else {})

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
