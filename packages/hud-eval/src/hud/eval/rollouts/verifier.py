"""A second task, with no agent, that turns the first one's grade into the final one."""

import tempfile
from contextlib import ExitStack
from typing import Any

from pydantic_core import to_jsonable_python

from hud.agents.outcome import RunError
from hud.agents.run import Run
from hud.agents.trace import Step, TaskCall, timestamp
from hud.clients import artifacts
from hud.eval.providers.default import verifies_elsewhere
from hud.protocol.errors import DaemonError, EnvironmentFailedError, Failure
from hud.protocol.task import Task


class Verification(ExitStack):
    """Holds what passes between the two tasks. The run has no reward until the second has given one."""

    def __init__(self, run: Run, task: Task) -> None:
        super().__init__()
        assert task.verifier is not None
        self.row = task.verifier
        self.needs_own_place = verifies_elsewhere(task)
        self._run = run
        self._first_grade: dict[str, Any] = {}
        self._artifacts: artifacts.ArtifactArchive | None = None

    async def grade_first(self) -> None:
        self._first_grade = await self._run._submit_answer()

    async def go_on_after(self, error: Exception) -> bool:
        """A failed grader is for the verifier to judge. With a lost environment, it could not be fair."""
        failure = RunError.of(error, "grade")
        if failure.fault != "environment" or failure.type == DaemonError.__name__:
            return False
        await self._run.client._channel.runtime._confirm()
        content = f"{failure.type}: {failure.message}"
        answer = to_jsonable_python(self._run.trace.content, serialize_unknown=True)
        self._run.record(Step(source="system", error=content, extra={"traceback": failure.traceback}))
        self._first_grade = {"score": 0.0, "isError": True, "content": content, "answer": answer}
        await self._run.client.cancel()
        return True

    async def collect(self) -> None:
        """Before the first task's clean-up, which may delete the files."""
        started = self._run.trace.final(lambda step: _result_of(step, "setup")) or {}
        if named := self._first_grade.get("artifacts") or started.get("artifacts"):
            _check_absolute(named)
            archive = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._artifacts = await artifacts.collect(self._run.client, archive)

    async def start(self) -> None:
        client, started_at = self._run.client, timestamp()
        if self._artifacts:
            self._first_grade = self._first_grade | {
                "artifacts": await artifacts.deliver(client, self._artifacts)
            }
        result = await client.start_task(self.row.id, self.row.args)
        call = TaskCall(phase="setup", name=self.row.id, arguments=self.row.args, result=result)
        self._run.record(Step(source="task", task_call=call, started_at=started_at))

    async def grade(self) -> None:
        result = await self._run._submit(self.row.id, self._first_grade)
        if changes := self._first_grade.get("file_changes"):  # The agent's, and not the verifier's own.
            result = result | {"file_changes": changes}
        self._run._accept(result)


def _check_absolute(named: object) -> None:
    """A relative path would miss the agent's workspace, and the file would be scored as never made."""
    paths = named.values() if isinstance(named, dict) else named if isinstance(named, list) else ()
    for path in paths:
        if isinstance(path, str) and not path.startswith("/"):
            message = (
                f"the artifact {path!r} is not an absolute path; name it as in workspace.root / {path!r}"
            )
            raise EnvironmentFailedError(Failure("ValueError", message))


def _result_of(step: Step, phase: str) -> Any:
    return step.task_call.result if step.task_call and step.task_call.phase == phase else None
