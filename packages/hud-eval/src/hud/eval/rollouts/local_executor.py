"""Running a rollout in this process: connect, start the task, let the agent work, grade, and verify."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, nullcontext

from hud._advice import warn_once
from hud.agents.base import AgentFunction
from hud.agents.outcome import RunError
from hud.agents.record import has_failed
from hud.agents.run import Run, live_state
from hud.agents.session import TaskSession
from hud.clients.client import ask_to_keep_files, connect, network_of
from hud.clients.errors import ConnectionLostError, TunnelError
from hud.eval.common.errors import Abandoned
from hud.eval.common.timeouts import Timeouts, agent_timeout
from hud.eval.providers.executor import Executor
from hud.eval.providers.router import Router
from hud.eval.rollouts.branching import Camera
from hud.eval.rollouts.keeping import keep_turn
from hud.eval.rollouts.phases import authors_time_limit, in_phase, time_limit
from hud.eval.rollouts.replay import Replay
from hud.eval.rollouts.turns import Turns
from hud.eval.rollouts.verifier import Verification
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task


class LocalExecutor(Executor):
    """The executor for an environment that this process can reach.

    Args:
        runtime: The environment that was started for the row.
        stack: Ends that environment, and is given the connections to it.
        start_instead: Closes `stack`, and starts another row's environment on it. A verifier may need this.
        router: What started that environment, and so may start a branch's.
        replay: What the rollout repeats, if anything.
    """

    is_remote = False

    def __init__(
        self,
        runtime: Runtime,
        stack: AsyncExitStack,
        start_instead: Callable[[Task], Awaitable[Runtime]],
        router: Router,
        replay: Replay | None,
    ) -> None:
        self._router, self._replay = router, replay
        self._runtime = runtime
        self._stack = stack
        self._start_instead = start_instead
        self._session: TaskSession | None = None

    async def execute(self, task: Task, agent: AgentFunction, timeouts: Timeouts, run: Run) -> None:
        with in_phase(run, "connect"):
            session = await self._connect(task, run, timeouts)
        live, camera = live_state(run), Camera(task, self._router, self._runtime, run, session)
        live.take_snapshot = camera.take
        if live.keep_files or self._replay:
            ask_to_keep_files(session.client)
        try:
            with self._run_limit(task):
                with in_phase(run, "setup"), _setup_limit(timeouts):
                    await session.start()
                verification = Verification(task) if task.verifier else None
                filming = self._filming(run)
                with Turns(agent, run, session, agent_timeout(agent, task), self._replay) as turns:
                    is_over = False
                    while not is_over:
                        with in_phase(run, "agent"):
                            async with filming():
                                await turns.take()
                        if has_failed(run):
                            raise Abandoned(run.error)
                        camera.note_turn()
                        with in_phase(run, "grade"):
                            is_over = await _reply(session, run, verification, timeouts)
            if verification:
                with verification, in_phase(run, "verify"):
                    await self._verify(verification, session, timeouts, run)
        except BaseException:
            run.trace.status = run.trace.status or "cancelled"
            if self._session:
                await self._session.cancel()
            self._blame_a_loss(run)
            raise
        finally:
            live.take_snapshot = live.inherited = None

    async def finish(self) -> None:
        if self._session:
            await self._session.finish()

    def _filming(self, run: Run) -> Callable[[], AbstractAsyncContextManager[None]]:
        """Give what each of the agent's turns is to be within."""
        if not (write := live_state(run).write_video):
            return nullcontext
        from hud.eval.watching.video import Recording

        recording = Recording(run.client, write)
        self._stack.push_async_callback(recording.close)
        return recording.turn

    def _blame_a_loss(self, run: Run) -> None:
        """A daemon that could not be reached is not at fault if its whole environment was lost."""
        error = run.error
        is_unreachable = error and error.fault == "environment" and error.type == TunnelError.__name__
        if is_unreachable and (reason := self._runtime.exit_reason()):
            run.error = RunError.of(ConnectionLostError(reason), "agent", "infrastructure")

    async def _connect(self, task: Task, run: Run, timeouts: Timeouts) -> TaskSession:
        client = live_state(run).client = await self._stack.enter_async_context(connect(self._runtime))
        if (served := client.manifest.server_info.name) != task.env:
            warn_once(f"rows for the environment {task.env!r} are running on {served!r}")
        network_of(client).use(task.runtime_config)
        self._session = TaskSession(client, run, timeouts.grade)
        return self._session

    async def _verify(
        self, verification: Verification, session: TaskSession, timeouts: Timeouts, run: Run
    ) -> None:
        with _grade_limit(timeouts):
            await verification.collect(session)
        await session.finish()
        if verification.needs_own_environment:
            self._session = live_state(run).client = None
            live_state(run).is_excused = True  # Nothing of the agent's has reached this environment yet.
            self._runtime = await self._start_instead(verification.row)
            session = await self._connect(verification.row, run, timeouts)
            live_state(run).is_excused = False
        network_of(session.client).stay_in_grading()
        with self._run_limit(verification.row):
            with _setup_limit(timeouts):
                await verification.start(session)
            with _grade_limit(timeouts):
                await verification.grade(session)

    def _run_limit(self, task: Task) -> AbstractContextManager[object]:
        limits = (config.limits for config in (task.runtime_config, self._runtime.config) if config)
        seconds = next((it.run_timeout_s for it in limits if it and it.run_timeout_s), None)
        return time_limit(seconds, "the run", "run_timeout_s")


async def _reply(
    session: TaskSession, run: Run, verification: Verification | None, timeouts: Timeouts
) -> bool:
    """Give the template the agent's answer, and return whether that was its last turn."""
    try:
        with _grade_limit(timeouts):
            live_state(run).incident = await session.agents_incident()
            if live_state(run).keep_files:
                await keep_turn(run, session)
            grade = await session.reply()
    except Exception as error:
        if verification and await verification.go_on_after(error, session):
            return True
        raise
    if grade is None:
        return False
    if verification:
        verification.take_first_grade(grade)
    else:
        session.accept(grade)
    return True


def _setup_limit(timeouts: Timeouts) -> AbstractContextManager[None]:
    return authors_time_limit(timeouts.setup, "the template's setup", "setup_timeout")


def _grade_limit(timeouts: Timeouts) -> AbstractContextManager[None]:
    return authors_time_limit(timeouts.grade, "the grader", "grade_timeout")
