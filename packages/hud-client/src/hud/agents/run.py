"""One attempt at one task: the agent's handle while it lasts, and the record afterwards."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from hud.agents.outcome import Phase
from hud.agents.prompt import PromptMessage, TextContent, messages_of
from hud.agents.record import RunRecord, has_failed, record_error
from hud.agents.session import TaskSession
from hud.clients.client import HudClient, channel_of

if TYPE_CHECKING:
    from hud import Snapshot


class LiveState:
    """The part of a run that means something only while it lasts. The SDK's own code uses it."""

    def __init__(self, client: HudClient | None) -> None:
        self.client = client
        self.phase: Phase = "placement"
        self.excused_waits = 0
        self.open_model_requests = 0
        # Whether a failure now can't be the agent's doing, although it has had its turn.
        self.is_excused = False
        # What the agent had done to its sandbox when its grading began, such as pass a limit.
        self.incident: Exception | None = None
        # The number of the turn that the agent is on, and of the one with which its conversation began.
        self.turn = self.fresh_turn = 1
        # What a model agent keeps for its next turn, and the answer to a turn in which it gives none.
        self.dialogue: object = None
        self.no_answer: str | None = None
        # What the template gave for this turn, whatever a wrapper has made of `run.prompt`.
        self.given_prompt: object = None
        # What a branch's parent had said to its model, until a model agent takes that over.
        self.inherited: object = None
        self.take_snapshot: Callable[[], Awaitable[object]] | None = None
        self.keep_files: Callable[[Any], Awaitable[None]] | None = None
        # It adds bytes to a file of this run's videos, in any thread.
        self.write_video: Callable[[str, bytes], None] | None = None

    @cached_property
    def between_steps(self) -> asyncio.Lock:
        """A model's reply holds this until its calls have ended, so that no snapshot has half of one."""
        return asyncio.Lock()

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Stop the agent's clock while it waits out its model's service, or an outage would be graded."""
        self.excused_waits += 1
        try:
            yield
        finally:
            self.excused_waits -= 1

    @contextmanager
    def asking_the_model(self) -> Iterator[None]:
        """Count a request to the model as open."""
        self.open_model_requests += 1
        try:
            yield
        finally:
            self.open_model_requests -= 1


class Run(RunRecord):
    """One attempt at one task. An agent is given one, and a job holds them afterwards.

    To drive a task by hand, use it as a context manager. It starts the task on entry, and on exit grades it,
    or cancels it if a grade would be unfair. The exit raises if the template has another turn.

    Args:
        client: The connection to the environment.
        task_id: The id of the template to start.
        args: The template's arguments.

    Attributes:
        slug: The name of the run's row. `columns` and `agent_config` are that row's too.
        job_id: The job that the run belongs to.
        group_id: An id that the rollouts of one row share.
        runtime: The environment's address.
        prompt: What the template yielded first. During a later turn, it is that turn's message.
        bindings: What the template gave beside the prompt.
        trace: The steps so far. The agent leaves its answer in `trace.content`.
        grade: The grader's result.
        error: Why the run went wrong, if it did.
        teardown_error: Why a clean-up failed, if one did. The reward stands.
        timings: The seconds that each phase took.
        failed_attempts: The earlier tries of this rollout, which were repeated.
        parent: For a branch, the `job_id`, `trace_id` and `snapshot_id` that it goes on from, and how many
            `steps` it has inherited.
        taken_over: Whether a person took over its desktop, so that the reward is not the agent's alone.
    """

    def __init__(self, client: HudClient | None, task_id: str, args: Mapping[str, Any] | None = None) -> None:
        super().__init__(task_id, args)
        self.runtime = channel_of(client).runtime.url if client else None
        self.failed_attempts: list[Run] = []
        self._live = LiveState(client)

    def __repr__(self) -> str:
        error = f" error={str(self.error)!r}" if self.error else ""
        return f"<Run {self.slug} reward={self.reward}{error}>"

    @property
    def client(self) -> HudClient:
        """The connection to the environment. It raises `RuntimeError` once the run is over."""
        if self._live.client is None:
            raise RuntimeError("this run has no client: it is over, or has not begun")
        return self._live.client

    @property
    def prompt_messages(self) -> list[PromptMessage]:
        """The prompt as a list of messages, whatever form the template gave it."""
        messages = messages_of(self.prompt)
        if "mcp" not in sys.modules:  # It is slow to import, and nobody can be testing for its classes.
            return messages
        from hud.agents.mcp_prompt import with_mcp_classes

        return [with_mcp_classes(message) for message in messages]

    @property
    def prompt_text(self) -> str:
        """The prompt's text, without its images."""
        if isinstance(self.prompt, str):
            return self.prompt
        blocks = (message.content for message in messages_of(self.prompt))
        return "\n\n".join(block.text for block in blocks if isinstance(block, TextContent))

    async def snapshot(self) -> "Snapshot":
        """Save this rollout's files and its trace so far, for `Snapshot.run` to start branches from.

        It changes nothing in the rollout, and the agent's clock is stopped meanwhile. If no branch could be
        faithful to it, the snapshot's `refusal` says why.

        Raises:
            RuntimeError: It is not the agent's turn, or the run is driven by hand.
        """
        if self._live.take_snapshot is None:
            raise RuntimeError("a snapshot is taken by an agent, during a rollout that the SDK runs")
        from hud import Snapshot

        return Snapshot(await self._live.take_snapshot())

    async def __aenter__(self) -> Self:
        await _take_step(TaskSession(self.client, self), "setup", TaskSession.start)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        session, self._live.dialogue = TaskSession(self.client, self), None
        if isinstance(error, Exception | None):
            await session.end_turn(error)
            if not has_failed(self):
                await _take_step(session, "grade", TaskSession.grade)
                await session.finish()
                return
        await session.cancel()


def live_state(run: Run) -> LiveState:
    """The run's client, phase and clock."""
    return run._live  # noqa: SLF001


async def _take_step(
    session: TaskSession, phase: Phase, step: Callable[[TaskSession], Awaitable[None]]
) -> None:
    try:
        await step(session)
    except BaseException as error:
        if isinstance(error, Exception):
            record_error(session.run, error, phase)
        await session.cancel()
        if session.run.reward is None or not isinstance(error, Exception):
            raise
