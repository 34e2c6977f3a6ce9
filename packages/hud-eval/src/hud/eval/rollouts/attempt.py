"""One try at one rollout: start its environment, have an executor run it, and clean up."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace

from hud._async.deadline import Deadline, DeadlinePassedError
from hud._secrets import declared, secrets_in
from hud.agents.base import AgentFunction
from hud.agents.outcome import AFTER_SETUP, Phase, RunError
from hud.agents.record import (
    failed_after_agent,
    has_failed,
    keep_usage,
    record_error,
    record_teardown_error,
    set_error,
)
from hud.agents.run import Run, live_state
from hud.eval.common.errors import Abandoned
from hud.eval.common.timeouts import Timeouts
from hud.eval.providers.base import check_runtime
from hud.eval.providers.executor import Executor, HandOver
from hud.eval.providers.router import Router
from hud.eval.rollouts.local_executor import LocalExecutor
from hud.eval.rollouts.phases import in_phase, time_limit
from hud.eval.rollouts.replay import Replay
from hud.protocol.errors import ReplayError
from hud.protocol.runtime import Runtime, SupervisedRuntime
from hud.protocol.task import Task

_TEARDOWN_SECONDS = 300


class Attempt:
    """Fills in `run`. Whatever happens, that ends with a reward or an error, unless it is cancelled."""

    def __init__(self, task: Task, timeouts: Timeouts, job_id: str | None, group_id: str | None) -> None:
        self.task = task
        self.run = Run(None, task.id, task.args)
        self.run.slug, self.run.job_id, self.run.group_id = task.slug, job_id, group_id
        self.run.columns = task.columns or {}
        self.run.agent_config = dict(task.agent_config or {})
        # Called before the teardown, which may be slow.
        self.on_graded: Callable[[], None] | None = None
        self.is_remote = False
        self.replay: Replay | None = None
        self._timeouts = timeouts
        self._runtime: Runtime | None = None

    @property
    def phase(self) -> Phase:
        return live_state(self.run).phase

    @property
    def is_decided(self) -> bool:
        return self.run.reward is not None or has_failed(self.run)

    @property
    def is_preparing(self) -> bool:
        """Whether the agent has yet to begin, so that a cancellation wastes none of its work."""
        return self.phase in ("placement", "connect", "setup") and not self.is_remote

    def secrets(self) -> Iterator[tuple[str, str]]:
        """The secrets that starting its environment has brought: the server's token, and containers' own."""
        yield from secrets_in(self._runtime and self._runtime.params, "server")
        yield from declared()

    async def play(self, agent: AgentFunction, router: Router) -> None:
        """Run the rollout to the end of its teardown. A failure is recorded, and not raised."""
        run, was_cancelled = self.run, False
        try:
            with Deadline(None) as teardown:
                async with AsyncExitStack() as stack:
                    try:
                        with time_limit(self._timeouts.rollout, "the rollout", "rollout_timeout"):
                            executor = await self._executor(router, stack)
                            await executor.execute(self.task, agent, self._timeouts, run)
                        if has_failed(run):  # It must not be saved as graded, since it may be retried.
                            raise Abandoned(run.error)
                    except Exception as error:
                        # Recorded here, before the provider can wrap or swallow it.
                        self._record(error)
                        self._weigh_the_agents_part(error)
                        raise Abandoned(run.error) from None
                    except asyncio.CancelledError:
                        was_cancelled = _is_cancelled()
                        raise
                    finally:
                        teardown.restart(_TEARDOWN_SECONDS, f"the teardown took over {_TEARDOWN_SECONDS} s")
                    if self.on_graded:
                        self.on_graded()
                    await executor.finish()
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _is_cancelled():
                raise
            if was_cancelled:  # A clean-up that failed has replaced the cancellation.
                record_teardown_error(run, error)
                raise asyncio.CancelledError from error
            self._record(error)
        finally:
            live = live_state(run)
            live.client = live.keep_files = live.write_video = self.replay = None
            keep_usage(run, run.usage)
            self._attach_output()
        if not self.is_decided:
            self._record(RuntimeError("the provider ended the rollout without an error"))

    async def _executor(self, router: Router, stack: AsyncExitStack) -> Executor:
        async def start(starting: AbstractAsyncContextManager[Runtime]) -> Runtime:
            runtime = await stack.enter_async_context(starting)
            check_runtime(runtime)
            self._runtime = runtime
            return runtime

        async def start_instead(task: Task) -> Runtime:
            try:
                with time_limit(_TEARDOWN_SECONDS, "the teardown", "before the verifier"):
                    await stack.aclose()
            except Exception as error:
                record_teardown_error(self.run, error)
            self._runtime = None
            return await start(router(task))

        with in_phase(self.run, "placement"):
            if replay := self.replay:
                await replay.prepare(self.run)
            runtime = await start(replay.start(self.task, router) if replay else router(self.task))
            if replay and isinstance(runtime, HandOver):
                raise ReplayError("its files are on this machine, so it can't be sent to Ray's workers")
            self.run.runtime = runtime.url
        executor = (
            runtime.executor
            if isinstance(runtime, HandOver)
            else LocalExecutor(runtime, stack, start_instead, router, replay)
        )
        self.is_remote = executor.is_remote
        return executor

    def _record(self, error: BaseException) -> None:
        if not self.is_decided:
            record_error(self.run, error, self.phase)
        elif not BaseExceptionGroup("", [error]).subgroup(Abandoned):
            record_teardown_error(self.run, error)

    def _weigh_the_agents_part(self, cause: Exception) -> None:
        """Correct the run's error by what only the attempt knows: its deadlines, and its runtime's end."""
        run, error, runtime = self.run, self.run.error, self._runtime
        if error is None or run.reward is not None or error.phase not in AFTER_SETUP:
            return
        blame = runtime.blame_for_exit() if isinstance(runtime, SupervisedRuntime) else None
        if live_state(run).is_excused:
            run.error = replace(error, after_agent=False)
        elif blame == "agent":
            set_error(run, replace(error, fault="agent", after_agent=True))
        elif blame or isinstance(cause, DeadlinePassedError):
            run.error = replace(error, after_agent=True)
        incident = live_state(run).incident
        if incident and error.phase == "grade" and run.reward is None and failed_after_agent(run):
            set_error(run, RunError.of(incident, "grade"))

    def _attach_output(self) -> None:
        """Add the environment's output to the errors, now that it has ended and all of that has arrived."""
        run = self.run
        if (run.error or run.teardown_error) and self._runtime and (output := self._runtime.output()):
            run.error = run.error and replace(run.error, output=output)
            run.teardown_error = run.teardown_error and replace(run.teardown_error, output=output)


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
