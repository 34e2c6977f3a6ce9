"""Taking one task through its steps on a client: start, the end of the agent's turn, grade and clean-up."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic_core import PydanticSerializationError, to_jsonable_python

from hud._advice import warn_once
from hud._async.tasks import cancel_and_join, uninterrupted
from hud.agents.open_files import shortage
from hud.agents.outcome import RunError
from hud.agents.prompt import messages_of
from hud.agents.record import RunRecord, has_failed, record_error, record_teardown_error, set_error
from hud.agents.trace import Step, TaskCall, timestamp
from hud.clients.client import HudClient, channel_of, network_of, tunnels_of, used_capabilities
from hud.clients.errors import ConnectionLostError, TunnelError
from hud.clients.stall_aware_wait import done_within
from hud.protocol.errors import PARSE_ERROR, HudProtocolError, InfrastructureError
from hud.protocol.grade import Grade, InvalidScoreError, next_turn_in
from hud.protocol.kept_files import KEPT_FILES
from hud.protocol.manifest import INCIDENTS, TURNS
from hud.protocol.network import REFUSED, Refusal, take_refusals
from hud.protocol.runtime import SupervisedRuntime
from hud.transport.limits import Limits

_BROKEN_CONNECTIONS = (ConnectionLostError.__name__, TunnelError.__name__)
_CANCEL_SECONDS = 2
# Beyond the time that a server gives a clean-up, so that its own report arrives first.
_FINISH_MARGIN_SECONDS = 10


class TaskSession:
    """The steps of a task on one client. Each writes what it learns to `run`.

    `grade_timeout` is how long the caller will wait for a grade, which the environment is told.

    Attributes:
        turn: The number of the turn that the task is at, from 1.
        asked: What the template yielded for that turn: the `prompt`, and whatever came with it.
        artifacts: The artifacts of the latest prompt that named any.
    """

    def __init__(self, client: HudClient, run: RunRecord, grade_timeout: float | None = None) -> None:
        self._grade_options: dict[str, Any] = {"finish": False} | (
            {"timeout": grade_timeout} if grade_timeout else {}
        )
        self.client = client
        self.run = run
        self.channel = channel_of(client)
        self.turn = 1
        self.asked: dict[str, Any] = {}
        self.artifacts: Any = None
        self._tunnels = tunnels_of(client)

    async def start(self) -> None:
        """Start the run's task, and note its prompt."""
        run = self.run
        result = await self.start_task(run.task_id, run.args)
        self._tunnels.take_failure()  # An earlier run's is not this one's.
        self._tunnels.take_stall()
        run.prompt = result.get("prompt")
        run.bindings = result.get("bindings") or {}
        self.asked, self.artifacts = result, result.get("artifacts")
        if messages := messages_of(run.prompt):
            run.record(Step(source="user", messages=messages))

    def present_turn(self, *, is_fresh: bool) -> None:
        """Make a later turn's message the run's prompt."""
        run = self.run
        run.prompt = self.asked.get("prompt")
        if bindings := self.asked.get("bindings"):
            run.bindings = run.bindings | bindings
        extra = {"starts_conversation": True} if is_fresh else {}
        run.record(Step(source="user", messages=messages_of(run.prompt), extra=extra))

    async def start_task(self, task_id: str, args: dict[str, Any]) -> dict[str, Any]:
        """Start any task, such as a verifier, and return what its template yielded."""
        started_at = timestamp()
        result = await self.client.start_task(task_id, args)
        call = TaskCall(phase="setup", name=task_id, arguments=args, result=result)
        self.run.record(Step(source="task", task_call=call, started_at=started_at))
        return result

    async def end_turn(self, error: BaseException | None) -> None:
        """Note how the agent's turn ended. Afterwards, `has_failed` says whether a grade would be unfair."""
        run, is_short_of_files = self.run, error and shortage()
        await self._deliver_input()
        await self._tunnels.cut_stalled()
        if stall := self._tunnels.take_stall():  # What was lost may be what the agent did, or needed to see.
            record_error(run, stall, "agent", "infrastructure")
            return
        if error or run.trace.stop_reason == "timeout":
            # A daemon that dies under an open tunnel looks, to the agent, like an ordinary close.
            await self._tunnels.probe(used_capabilities(self.client))
        tunnel = self._tunnels.take_failure()
        outages = error and BaseExceptionGroup("", [error]).subgroup(
            (InfrastructureError, ConnectionLostError)
        )
        if error and (outages or is_short_of_files):
            record_error(run, error, "agent", "infrastructure")
        elif tunnel:  # Even if the agent carried on, it did so without what it was promised.
            record_error(
                run, tunnel, "agent", "environment" if tunnel.is_daemon_unreachable else "infrastructure"
            )
        elif error:
            record_error(run, error, "agent", "agent")

    async def _deliver_input(self) -> None:
        """Deliver the input that the agent left queued. What it loses on the way is an error of the run."""
        for flush in self._tunnels.flushes:
            try:
                with suppress(TunnelError):  # `take_failure` has it.
                    if failure := await flush():
                        raise failure
            except InfrastructureError as loss:
                record_error(self.run, loss, "agent", "infrastructure")
            except TimeoutError as excess:
                record_error(self.run, excess, "agent", "agent")

    async def grade(self) -> None:
        """Have the agent's only answer graded, and make that the run's reward. Another turn is an error."""
        self.accept(await self._submit_answer(None))

    async def reply(self) -> dict[str, Any] | None:
        """Give the agent's answer to this turn. Return the grade without accepting it, or None to go on."""
        result = await self._submit_answer(self.turn if TURNS in self.client.manifest.features else None)
        if (asked := next_turn_in(result)) is None:
            return result
        self.turn += 1
        self.asked, self.artifacts = asked, asked.get("artifacts") or self.artifacts
        return None

    async def _submit_answer(self, turn: int | None) -> dict[str, Any]:
        try:
            answer = self.run.trace.content
            answer = answer if isinstance(answer, str | None) else to_jsonable_python(answer)
            return await self.submit(self.run.task_id, answer, turn)
        except (ValueError, PydanticSerializationError, HudProtocolError) as error:
            if isinstance(error, HudProtocolError) and error.code != PARSE_ERROR:
                raise
            # The answer never reached the template. It is the agent's, so what else it left is graded.
            record_error(self.run, error, "agent", "agent")
            return await self.submit(self.run.task_id, None, turn)

    async def submit(self, task_id: str, answer: Any, turn: int | None = None) -> dict[str, Any]:
        """Give any answer to the task in progress, and return the grade without accepting it."""
        started_at, options = timestamp(), self._grade_options | ({"turn": turn} if turn else {})
        try:
            result = await self.client.grade({"answer": answer, **options})
        except HudProtocolError:
            await self.channel.confirm()  # It may be why the grader failed.
            raise
        await self.channel.confirm()
        if incident := result.pop("agent_error", None):
            record_error(self.run, HudProtocolError.from_wire(incident), "agent", "agent")
        self._record_files()
        await self._record_refusals(take_refusals(result), has_full_marks=result.get("score") == 1)
        phase: Literal["turn", "evaluate"] = "turn" if next_turn_in(result) else "evaluate"
        call = TaskCall(phase=phase, name=task_id, arguments={"answer": answer}, result=result)
        self.run.record(Step(source="task", task_call=call, started_at=started_at))
        return result

    async def agents_incident(self) -> HudProtocolError | None:
        """Ask if the agent has passed a limit or the like. A grader that hangs or exits could not say so."""
        if INCIDENTS not in self.client.manifest.features:
            return None
        incident = (await self.channel.call("tasks.incident")).get("agent_error")
        return HudProtocolError.from_wire(incident) if incident else None

    def _record_files(self) -> None:
        runtime = self.channel.runtime
        if isinstance(runtime, SupervisedRuntime) and (files := runtime.take_files()):
            self.run.record(Step(source="system", extra={KEPT_FILES: files}))

    async def _record_refusals(
        self, reported: Sequence[Refusal] = (), *, has_full_marks: bool = False
    ) -> None:
        """Add a step with what the runtime's containers were refused, and what the server has reported."""
        found = [*await network_of(self.client).take_refusals(), *reported]
        refused = {(it["phase"], it["host"], it["port"]): it for it in found}
        if refused:
            self.run.record(Step(source="system", extra={REFUSED: [refused[it] for it in sorted(refused)]}))
        if not has_full_marks and any(phase == "grading" for phase, _, _ in refused):
            warn_once(
                "a network rule refused a connection during grading, and tests that need it may give 0 for "
                "correct work; see the run's refused_connections, and --grading-network"
            )

    def accept(self, result: dict[str, Any]) -> None:
        """Make `result` the run's grade, or raise `InvalidScoreError` if it holds no reward."""
        run = self.run
        run.grade = Grade.from_dict(result)
        if run.grade.is_error:
            raise InvalidScoreError(
                f"the grader reported an error: {run.grade.content or 'it gave no reason'}"
            )
        run.trace.status = run.trace.status or "completed"

    async def finish(self) -> None:
        """Run the template's clean-up. A failure is the run's `teardown_error`."""
        finishing = asyncio.create_task(self.channel.finish_task())
        try:
            if not await done_within(finishing, _FINISH_MARGIN_SECONDS):
                seconds = Limits.from_environment().teardown_timeout
                if not await done_within(finishing, seconds):
                    raise TimeoutError(f"the template's clean-up took over {seconds:g} s (teardown_timeout)")
            if failure := finishing.result():
                raise failure
        except (HudProtocolError, OSError) as error:
            record_teardown_error(self.run, error)
        finally:
            await cancel_and_join(finishing)

    async def cancel(self) -> None:
        """End the task without a grade. This is brief, and goes on if the caller is cancelled."""
        self.run.trace.status = self.run.trace.status or "cancelled"
        await uninterrupted(self._cancel())

    async def _cancel(self) -> None:
        run = self.run
        with suppress(HudProtocolError, OSError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                death = await self.channel.cancel_task()
                if death and run.error and run.error.phase == "agent" and has_failed(run):
                    # The agent saw only a broken connection. This names the daemon, with its output.
                    cause = RunError.of(death, "agent")
                    # What an agent did to its environment doesn't explain an outage of its model.
                    if cause.fault != "agent" or run.error.type in _BROKEN_CONNECTIONS:
                        set_error(run, cause)
        self._record_files()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                await self._record_refusals()
