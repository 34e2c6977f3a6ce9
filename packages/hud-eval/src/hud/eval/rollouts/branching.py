"""Taking a snapshot of a running rollout, and starting a branch from that."""

import uuid
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace

from hud._async.deadline import deadlines_paused
from hud.agents.loop.dialogue import Dialogue, SavedDialogue
from hud.agents.record import Parent
from hud.agents.run import Run, live_state
from hud.agents.session import TaskSession
from hud.agents.trace import Step
from hud.eval.providers.router import Router
from hud.eval.rollouts.keeping import is_saved_turn
from hud.eval.rollouts.moments import Moment, check_use, has_sandboxes, restore, save_files
from hud.eval.rollouts.replay import Replay
from hud.protocol.errors import HudProtocolError, ReplayError
from hud.protocol.runtime import Provider, Runtime, SupervisedRuntime
from hud.protocol.task import Task


@dataclass
class Capture:
    """All that a snapshot holds.

    Attributes:
        moments: Each earlier turn at its end, and last the one in which it was taken.
        restart: A provider that starts the row on its files, where that is quicker than restoring them.
        refusal: Why no branch can be faithful to it.
    """

    task: Task
    router: Router
    parent: Parent
    steps: list[Step]
    dialogue: SavedDialogue | None
    moments: list[Moment] = field(default_factory=list)
    restart: Provider | None = None
    refusal: str | None = None


class Camera:
    """Takes the snapshots of one rollout."""

    def __init__(self, task: Task, router: Router, runtime: Runtime, run: Run, session: TaskSession) -> None:
        self._task, self._router, self._runtime, self._run, self._session = (
            task,
            router,
            runtime,
            run,
            session,
        )
        self._earlier: list[tuple[object, object]] = []

    def note_turn(self) -> None:
        """Remember a turn that has ended, in case there is another."""
        self._earlier.append((self._session.asked.get("prompt"), self._run.trace.content))

    async def take(self) -> Capture:
        """Take one. Nothing that goes wrong is raised, as that would end the agent's own turn."""
        run, live = self._run, live_state(self._run)
        if live.phase != "agent":
            raise RuntimeError("a snapshot can be taken only during the agent's turn")
        async with live.between_steps:
            steps = [it.model_copy(deep=True) for it in run.trace.steps if not is_saved_turn(it)]
            parent = Parent(run.job_id, run.trace_id, uuid.uuid4().hex, len(steps))
            dialogue = live.dialogue.saved() if isinstance(live.dialogue, Dialogue) else live.inherited
            assert isinstance(dialogue, SavedDialogue | None)
            capture = Capture(self._task, self._router, parent, steps, dialogue)
            try:
                with live.off_the_clock(), deadlines_paused():
                    await self._save(capture)
            except (ReplayError, HudProtocolError, OSError, RuntimeError) as error:
                capture.refusal = str(error)
        return capture

    async def _save(self, capture: Capture) -> None:
        run, session, runtime = self._run, self._session, self._runtime
        if session.turn > 1 and has_sandboxes(session):
            raise ReplayError(
                "it was taken after the first turn, and the files of earlier ones were not saved"
            )
        for shell in session.client.manifest.bindings:
            # The conversation would send each branch to its parent's folder.
            if shell.params.get("isolation") == "none" and any(
                shell.params["cwd"] in repr(it) for it in capture.steps
            ):
                raise ReplayError("its workspace is not isolated, and its trace has that one's own path")
        moment, files = Moment.of(session.asked.get("prompt"), run.trace.content), None
        restart = await runtime.save_quickly() if isinstance(runtime, SupervisedRuntime) else None
        if restart:
            capture.restart, covered = restart
            check_use(run, session, covered)
        else:
            files = await save_files(run, session)
        capture.moments = [*(Moment.of(*it) for it in self._earlier), replace(moment, files=files)]


class Branch(Replay):
    """The start of a rollout from a snapshot."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    async def prepare(self, run: Run) -> None:
        run.parent = self._capture.parent.without_steps()
        if self._capture.refusal:
            raise ReplayError(self._capture.refusal)

    def start(self, task: Task, router: Router) -> AbstractAsyncContextManager[Runtime]:
        return (self._capture.restart or router)(task)

    async def begin_turn(self, run: Run, session: TaskSession) -> bool:
        capture = self._capture
        if session.turn > len(capture.moments):
            return False
        await restore(
            capture.moments[session.turn - 1], run, session, has_files_already=bool(capture.restart)
        )
        if session.turn < len(capture.moments):
            return True
        own = [step for step in run.trace.steps if is_saved_turn(step)]
        run.trace.steps[:] = [step.model_copy() for step in capture.steps]
        for number, step in enumerate(run.trace.steps, 1):
            step.step_id = number
        for step in own:
            run.record(step)
        run.parent, live_state(run).inherited = capture.parent, capture.dialogue
        return False
