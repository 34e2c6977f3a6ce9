"""One rollout: place the environment, connect, start the task, let the agent work, and grade."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, contextmanager, nullcontext
from dataclasses import replace

from hud._advice import warn_once
from hud._async.deadline import Deadline, DeadlinePassedError
from hud.agents.base import AgentFunction
from hud.agents.outcome import Phase
from hud.agents.run import Run
from hud.clients.client import connect
from hud.eval.common.checks import check_place
from hud.eval.common.errors import Abandoned
from hud.eval.common.timeouts import Timeouts, agent_timeout
from hud.eval.providers.default import provider_for
from hud.eval.providers.host import Host
from hud.eval.rollouts.agent_turn import take_turn
from hud.eval.rollouts.verifier import Verification
from hud.protocol.errors import EnvironmentFailedError, Failure
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task

_TEARDOWN_SECONDS = 300


class Attempt:
    """Fills in `run`. Whatever happens, that ends with a reward or an error, unless it is cancelled."""

    def __init__(self, task: Task, timeouts: Timeouts, job_id: str | None, group_id: str | None) -> None:
        self.run = Run(None, task.id, task.args)
        self.run.slug, self.run.job_id, self.run.group_id = task.slug, job_id, group_id
        self.run.columns = task.columns or {}
        self.run.agent_config = dict(task.agent_config or {})
        # Called before the teardown, which may be slow.
        self.on_graded: Callable[[], None] | None = None
        self._task = task
        self._timeouts = timeouts
        self._phase: Phase = "placement"
        self._place: Runtime | None = None

    @property
    def is_decided(self) -> bool:
        return self.run.reward is not None or self.run._has_failed

    @property
    def is_preparing(self) -> bool:
        """Whether the agent has yet to begin, so that a cancellation wastes none of its work."""
        return self._phase in ("placement", "connect", "setup") and not isinstance(self._place, Host)

    async def play(self, agent: AgentFunction, provider: Provider) -> None:
        was_cancelled = False
        try:
            with Deadline(None) as teardown:
                async with AsyncExitStack() as stack:
                    try:
                        with _limit(self._timeouts.rollout, "the rollout", "rollout_timeout"):
                            await self._play(agent, provider, stack)
                    except Exception as error:
                        # Recorded here, before the provider can wrap or swallow it.
                        self._record(error)
                        raise Abandoned(self.run.error) from None
                    except asyncio.CancelledError:
                        was_cancelled = _is_cancelled()
                        raise
                    finally:
                        teardown.restart(_TEARDOWN_SECONDS, f"the teardown took over {_TEARDOWN_SECONDS} s")
                    if self.on_graded:
                        self.on_graded()
                    if self.run._client:
                        await self.run._finish()
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _is_cancelled():
                raise
            if was_cancelled:  # A clean-up that failed has taken the cancellation's place.
                self.run._note_teardown(error)
                raise asyncio.CancelledError from error
            self._record(error)
        finally:
            self.run._client = None
            self.run._final_usage = (self.run.usage,)
            self._attach_output()
        if not self.is_decided:
            self._record(RuntimeError("the provider ended the rollout without an error"))

    async def _play(self, agent: AgentFunction, provider: Provider, stack: AsyncExitStack) -> None:
        run, task = self.run, self._task
        with self._in("placement"):
            place = await self._enter(provider, task, stack)
            run.runtime = place.url
        if isinstance(place, Host):
            await place.play(task, agent, self._timeouts, run)
            if run._has_failed:  # It must not be saved as graded, since it may be retried.
                raise Abandoned(run.error)
            return
        with self._in("connect"):
            await self._connect(place, task, stack)
        if task.verifier is None:
            await self._run_task(agent, place, self._grade)
            return
        with Verification(run, task) as verification:
            await self._run_task(agent, place, lambda: self._grade_for(verification))
            with self._in("verify"):
                await self._verify(verification, provider, place, stack)

    async def _enter(self, provider: Provider, task: Task, stack: AsyncExitStack) -> Runtime:
        place = self._place = await stack.enter_async_context(provider_for(task, provider)(task))
        check_place(place)
        return place

    async def _connect(self, place: Runtime, task: Task, stack: AsyncExitStack) -> None:
        client = self.run._client = await stack.enter_async_context(connect(place))
        if (served := client.manifest.server_info.name) != task.env:
            warn_once(f"rows for the environment {task.env!r} are running on {served!r}")

    async def _run_task(
        self, agent: AgentFunction, place: Runtime, grade: Callable[[], Awaitable[None]]
    ) -> None:
        run = self.run
        try:
            with _run_limit(self._task, place):
                with self._in("setup"), self._setup_limit():
                    await run._start()
                with self._in("agent"):
                    await take_turn(agent, run, agent_timeout(agent, self._task))
                if run._has_failed:
                    raise Abandoned(run.error)
                with self._in("grade"):
                    await grade()
        except BaseException:
            await run._cancel()
            raise

    async def _grade(self) -> None:
        with self._grade_limit():
            await self.run._grade()

    async def _grade_for(self, verification: Verification) -> None:
        try:
            with self._grade_limit():
                await verification.grade_first()
        except Exception as error:
            if not await verification.go_on_after(error):
                raise

    async def _verify(
        self, verification: Verification, provider: Provider, place: Runtime, stack: AsyncExitStack
    ) -> None:
        run = self.run
        try:
            with self._grade_limit():
                await verification.collect()
            await run._finish()
            if verification.needs_own_place:
                run._client = None
                try:
                    with _limit(_TEARDOWN_SECONDS, "the teardown", "before the verifier"):
                        await stack.aclose()
                except Exception as error:
                    run._note_teardown(error)
                self._place = None
                place = await self._enter(provider, verification.row, stack)
                await self._connect(place, verification.row, stack)
            with _run_limit(verification.row, place):
                with self._setup_limit():
                    await verification.start()
                with self._grade_limit():
                    await verification.grade()
        except BaseException:
            await run._cancel()
            raise

    def _setup_limit(self) -> AbstractContextManager[None]:
        return _hang_limit(self._timeouts.setup, "the template's setup", "setup_timeout")

    def _grade_limit(self) -> AbstractContextManager[None]:
        return _hang_limit(self._timeouts.grade, "the grader", "grade_timeout")

    @contextmanager
    def _in(self, phase: Phase) -> Iterator[None]:
        self._phase, began = phase, time.perf_counter()
        try:
            yield
        finally:
            self.run.timings[phase] = time.perf_counter() - began

    def _record(self, error: BaseException) -> None:
        if not self.is_decided:
            self.run._fail(error, self._phase)
        elif not BaseExceptionGroup("", [error]).subgroup(Abandoned):
            self.run._note_teardown(error)

    def _attach_output(self) -> None:
        """Read last, when the environment has ended and all that it printed has arrived."""
        run = self.run
        if (run.error or run.teardown_error) and isinstance(self._place, Runtime):
            if not (output := self._place.output()):
                return
            run.error = run.error and replace(run.error, output=output)
            run.teardown_error = run.teardown_error and replace(run.teardown_error, output=output)


def _limit(seconds: float | None, what: str, setting: str) -> AbstractContextManager[object]:
    return Deadline(seconds, f"{what} took over {seconds:g} s ({setting})") if seconds else nullcontext()


def _run_limit(task: Task, place: Runtime) -> AbstractContextManager[object]:
    limits = (config.limits for config in (task.runtime_config, place.config) if config)
    seconds = next((it.run_timeout_s for it in limits if it and it.run_timeout_s), None)
    return _limit(seconds, "the run", "run_timeout_s")


@contextmanager
def _hang_limit(seconds: float | None, what: str, setting: str) -> Iterator[None]:
    """A limit on the author's code, so that passing it is the environment's fault."""
    try:
        with _limit(seconds, what, setting):
            yield
    except DeadlinePassedError as error:
        raise EnvironmentFailedError(Failure("TimeoutError", str(error))) from None


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
