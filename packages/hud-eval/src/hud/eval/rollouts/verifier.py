"""A second task, with no agent, that turns the first one's grade into the final one."""

import tempfile
from contextlib import ExitStack
from typing import Any

from pydantic_core import to_jsonable_python

from hud.agents.outcome import RunError, is_daemon_failure
from hud.agents.record import record_error
from hud.agents.run import Run, live_state
from hud.agents.session import TaskSession
from hud.agents.trace import Step
from hud.clients import artifacts
from hud.eval.kinds.rows import verifier_of, verifies_elsewhere
from hud.protocol.errors import AgentFaultError, EnvironmentFailedError, Failure
from hud.protocol.task import Task


class Verification(ExitStack):
    """Holds what passes between the two tasks. The run has no reward until the second has given one."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.row = verifier_of(task)
        self.needs_own_environment = verifies_elsewhere(task)
        self._first_grade: dict[str, Any] = {}
        self._artifacts: artifacts.ArtifactArchive | None = None

    def take_first_grade(self, grade: dict[str, Any]) -> None:
        """Keep the grade of the row's own task, for the verifier."""
        self._first_grade = grade

    async def go_on_after(self, error: Exception, session: TaskSession) -> bool:
        """Pass a failed grader on for the verifier to judge, unless the environment was lost."""
        run, failure = session.run, RunError.of(error, "grade")
        if failure.fault != "environment" or is_daemon_failure(failure):
            return False
        await session.channel.confirm()
        # A verifier that fails for want of this grade has met the same outage.
        if not failure.after_agent and isinstance(run, Run):
            self.callback(setattr, live_state(run), "is_excused", True)
        content = f"{failure.type}: {failure.message}"
        answer = to_jsonable_python(run.trace.content, serialize_unknown=True)
        run.record(Step(source="system", error=content, extra={"traceback": failure.traceback}))
        self._first_grade = {"score": 0.0, "isError": True, "content": content, "answer": answer}
        await session.client.cancel()
        return True

    async def collect(self, session: TaskSession) -> None:
        """Fetch the artifacts. This comes before the first task's clean-up, which may delete them."""
        if named := self._first_grade.get("artifacts") or session.artifacts:
            _check_absolute(named)
            archive = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._artifacts = await artifacts.collect(session.client, archive)
            _note_left_out(session, self._artifacts.left_out)

    async def start(self, session: TaskSession) -> None:
        """Deliver the artifacts, and start the verifier's task."""
        if self._artifacts:
            paths, left_out = await artifacts.deliver(session.client, self._artifacts)
            _note_left_out(session, left_out)
            self._first_grade = self._first_grade | {"artifacts": paths}
        await session.start_task(self.row.id, self.row.args)

    async def grade(self, session: TaskSession) -> None:
        """Give the first grade to the verifier, and make what it returns the run's reward."""
        result = await session.submit(self.row.id, self._first_grade)
        if changes := self._first_grade.get("file_changes"):  # The agent's, and not the verifier's own.
            result = result | {"file_changes": changes}
        session.accept(result)


def _note_left_out(session: TaskSession, left_out: list[str]) -> None:
    if left_out:
        error = AgentFaultError(f"left out of the artifacts: {'; '.join(left_out)}")
        record_error(session.run, error, "agent", "agent")


def _check_absolute(named: object) -> None:
    """A relative path would miss the agent's workspace, and the file would be scored as never made."""
    paths = named.values() if isinstance(named, dict) else named if isinstance(named, list) else ()
    for path in paths:
        if isinstance(path, str) and not path.startswith("/"):
            message = (
                f"the artifact {path!r} is not an absolute path; name it as in workspace.root / {path!r}"
            )
            raise EnvironmentFailedError(Failure("ValueError", message))
