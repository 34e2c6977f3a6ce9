"""One attempt at one task: the agent's handle while it lasts, and the record afterwards."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

from pydantic_core import PydanticSerializationError, to_jsonable_python

from hud._advice import warn_once
from hud._async.tasks import cancel_and_join, uninterrupted
from hud.agents.outcome import Fault, Phase, RunError
from hud.agents.prompt import PromptMessage, TextContent, messages_of
from hud.agents.steps import AgentStep, Usage
from hud.agents.trace import Step, TaskCall, Trace, timestamp
from hud.clients.client import HudClient
from hud.clients.errors import ConnectionLostError
from hud.clients.stall_aware_wait import done_within
from hud.protocol.errors import PARSE_ERROR, HudProtocolError, InfrastructureError
from hud.protocol.grade import Grade, InvalidScoreError
from hud.transport.limits import Limits

_CANCEL_SECONDS = 2
# Beyond the time that a server gives a clean-up, so that its own report arrives first.
_FINISH_MARGIN_SECONDS = 10


class Run:
    """As a context manager, it starts the task on entry, and grades it on exit or cancels it."""

    def __init__(self, client: HudClient | None, task_id: str, args: Mapping[str, Any] | None = None) -> None:
        self.task_id = task_id
        self.args = dict(args or {})
        self.slug = task_id
        self.columns: dict[str, Any] = {}
        self.agent_config: dict[str, Any] = {}
        self.job_id: str | None = None
        self.group_id: str | None = None
        self.runtime = client._channel.runtime.url if client else None
        self.prompt: Any = None
        self.bindings: dict[str, Any] = {}
        self.trace = Trace(trace_id=uuid.uuid4().hex)
        self.grade = Grade.ungraded()
        self.error: RunError | None = None
        self.teardown_error: RunError | None = None
        self.timings: dict[Phase, float] = {}
        self.failed_attempts: list[Run] = []
        # A person took over its desktop, so the reward does not measure the agent alone.
        self.taken_over = False
        self._client = client
        self._excused_waits = 0
        self._open_model_requests = 0
        self._final_usage: tuple[Usage | None] | None = None

    def __repr__(self) -> str:
        return (
            f"<Run {self.slug} reward={self.reward}" + f" error={str(self.error)!r}" * bool(self.error) + ">"
        )

    @property
    def client(self) -> HudClient:
        if self._client is None:
            raise RuntimeError("this run has no client: it is over, or has not begun")
        return self._client

    @property
    def trace_id(self) -> str | None:
        return self.trace.trace_id

    @property
    def reward(self) -> float | None:
        """None when the run is ungraded. That is never the same as 0."""
        return self.grade.reward

    @property
    def evaluation(self) -> dict[str, Any]:
        """The grade's whole frame."""
        return self.grade.raw

    @property
    def usage(self) -> Usage | None:
        """The sum over the agent's steps, or None if none of them says."""
        if self._final_usage:  # The steps may have left the memory.
            return self._final_usage[0]
        return Usage.total(step.usage for step in self.trace.steps if isinstance(step, AgentStep))

    @property
    def prompt_messages(self) -> list[PromptMessage]:
        return messages_of(self.prompt)

    @property
    def prompt_text(self) -> str:
        if isinstance(self.prompt, str):
            return self.prompt
        blocks = (message.content for message in self.prompt_messages)
        return "\n\n".join(block.text for block in blocks if isinstance(block, TextContent))

    def record(self, step: Step) -> None:
        self.trace.record(step)

    async def __aenter__(self) -> Self:
        await self._take_step("setup", self._start)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception | None):
            await self._end_turn(error)
            if not self._has_failed:
                await self._take_step("grade", self._grade)
                await self._finish()
                return
        await self._cancel()

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """Stop the agent's clock while it waits out its provider, or an outage would be graded."""
        self._excused_waits += 1
        try:
            yield
        finally:
            self._excused_waits -= 1

    @contextmanager
    def _asking_the_model(self) -> Iterator[None]:
        self._open_model_requests += 1
        try:
            yield
        finally:
            self._open_model_requests -= 1

    async def _take_step(self, phase: Phase, step: Callable[[], Awaitable[None]]) -> None:
        try:
            await step()
        except BaseException as error:
            if isinstance(error, Exception):
                self._fail(error, phase)
            await self._cancel()
            raise

    async def _start(self) -> None:
        started_at = timestamp()
        result = await self.client.start_task(self.task_id, self.args)
        self.client._tunnels.take_failure()  # An earlier run's is not this one's.
        self.prompt = result.get("prompt")
        self.bindings = result.get("bindings") or {}
        call = TaskCall(phase="setup", name=self.task_id, arguments=self.args, result=result)
        self.record(Step(source="task", task_call=call, started_at=started_at))
        if messages := self.prompt_messages:
            self.record(Step(source="user", messages=messages))

    async def _grade(self) -> None:
        self._accept(await self._submit_answer())

    async def _submit_answer(self) -> dict[str, Any]:
        try:
            answer = self.trace.content
            answer = answer if isinstance(answer, str | None) else to_jsonable_python(answer)
            return await self._submit(self.task_id, answer)
        except (ValueError, PydanticSerializationError, HudProtocolError) as error:
            if isinstance(error, HudProtocolError) and error.code != PARSE_ERROR:
                raise
            # The answer never reached the template. It is the agent's, so what else it left is graded.
            self._fail(error, "agent", "agent")
            return await self._submit(self.task_id, None)

    async def _submit(self, task_id: str, answer: Any) -> dict[str, Any]:
        started_at = timestamp()
        confirm = self.client._channel.runtime._confirm
        try:
            result = await self.client.grade({"answer": answer, "finish": False})
        except HudProtocolError:
            await confirm()  # It may be why the grader failed.
            raise
        await confirm()
        call = TaskCall(phase="evaluate", name=task_id, arguments={"answer": answer}, result=result)
        self.record(Step(source="task", task_call=call, started_at=started_at))
        return result

    def _accept(self, result: dict[str, Any]) -> None:
        self.grade = Grade.from_dict(result)
        if self.grade.is_error:
            raise InvalidScoreError(
                f"the grader reported an error: {self.grade.content or 'it gave no reason'}"
            )
        self.trace.status = self.trace.status or "completed"

    async def _finish(self) -> None:
        finishing = asyncio.create_task(self.client._finish())
        try:
            if not await done_within(finishing, _FINISH_MARGIN_SECONDS):
                seconds = Limits.from_environment().teardown_timeout
                if not await done_within(finishing, seconds):
                    raise TimeoutError(f"the template's clean-up took over {seconds:g} s (teardown_timeout)")
            if failure := finishing.result():
                raise failure
        except (HudProtocolError, OSError) as error:
            self._note_teardown(error)
        finally:
            await cancel_and_join(finishing)

    async def _cancel(self) -> None:
        async def cancel() -> None:
            with suppress(HudProtocolError, OSError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    death = await self.client._cancel()
                    if death and self.error and self.error.phase == "agent" and self._has_failed:
                        # The agent saw only a broken connection. This names the daemon, with its output.
                        self.error = RunError.of(death, "agent")

        self.trace.status = self.trace.status or "cancelled"
        if self._client:
            await uninterrupted(cancel())

    async def _end_turn(self, error: BaseException | None) -> None:
        """Record how the agent's turn ended. Afterwards, `_has_failed` says that a grade would be unfair."""
        if error or self.trace.stop_reason == "timeout":
            # A daemon that dies under an open tunnel looks, to the agent, like an ordinary close.
            await self.client._tunnels.probe()
        tunnel = self.client._tunnels.take_failure()
        if error and BaseExceptionGroup("", [error]).subgroup((InfrastructureError, ConnectionLostError)):
            self._fail(error, "agent", "infrastructure")
        elif tunnel:  # Even if the agent carried on, it did so without what it was promised.
            self._fail(tunnel, "agent", "environment" if tunnel.is_daemon_unreachable else "infrastructure")
        elif error:
            self._fail(error, "agent", "agent")

    @property
    def _has_failed(self) -> bool:
        return self.error is not None and self.error.fault != "agent"

    def _fail(self, error: BaseException, phase: Phase, fault: Fault | None = None) -> None:
        """The first error that leaves the run ungraded is its `error`. Earlier ones stay in the trace."""
        if not self._has_failed:
            self.error = RunError.of(error, phase, fault)
            self.trace.status = "error"
            self.record(Step(source="system", error=f"{self.error.type}: {self.error.message}"))

    def _note_teardown(self, error: BaseException) -> None:
        if self.teardown_error is None:
            self.teardown_error = RunError.of(error, "teardown")
            warn_once(f"a clean-up failed; see run.teardown_error: {self.teardown_error.type}")
