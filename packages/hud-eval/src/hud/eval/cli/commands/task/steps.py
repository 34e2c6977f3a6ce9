"""Starting and grading one task: in a fresh process, or as two commands on a running server."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from hud._command_errors import BadInput, Failed
from hud.agents.run import Run, live_state
from hud.clients.client import HudClient, connect, network_of
from hud.eval.cli.commands.task.started_tasks import StartedTasks, is_same
from hud.eval.cli.inputs.running_server import connected
from hud.eval.common.batch import batch
from hud.eval.providers.router import Router
from hud.eval.run import rollout
from hud.protocol.errors import INVALID_REQUEST, HudProtocolError, InfrastructureError
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task

logger = logging.getLogger("hud.eval")

Frame = dict[str, Any]


async def start_fresh(provider: Router, task: Task) -> Frame:
    async with _client_for(provider, task) as client:
        started = await client.start_task(task.id, task.args)
        await client.cancel()
        return started


async def grade_fresh(provider: Router, task: Task, answer: str) -> Frame:
    grade = None
    try:
        async with _client_for(provider, task) as client:
            await client.start_task(task.id, task.args)
            grade = await client.grade({"answer": answer})
    except Exception as error:
        if grade is None:
            raise
        logger.warning("the grade stands, but the teardown failed: %s", error)
    return grade


async def grade_and_verify(provider: Router, task: Task, answer: str) -> Frame:
    """Grade an answer in a whole rollout, since the reward is the verifier's."""

    async def agent(run: Run) -> None:
        if live_state(run).turn > 1:
            raise InfrastructureError(
                f"the template {task.id} has another turn for the agent, and this command has one answer; "
                "run it with `hud eval`"
            )
        run.trace.content = answer

    run = await rollout(task.model_copy(update={"agent_config": None}), agent, runtime=provider)
    if error := run.error:
        raise Failed(f"{error.type} in {error.phase}: {error.message}\n{error.traceback}".rstrip())
    if run.teardown_error:
        logger.warning("the grade stands, but the teardown failed: %s", run.teardown_error.message)
    return run.evaluation


async def start_on(server: Runtime, task: Task) -> Frame:
    """Start a task on a running server and note it. This replaces an earlier start of the same task."""
    notes = StartedTasks(server.url)
    async with connected(server) as client:
        for session_id, earlier in notes.by_session().items():
            if is_same(earlier, task):
                await _rejoin(client, session_id)
                notes.remove(session_id)
                break
        network_of(client).use(task.runtime_config)
        started = await client.start_task(task.id, task.args)
        notes.add(client.manifest.session_id, task)
        return {**started, "session_id": client.manifest.session_id}


def find_session(server: Runtime, is_meant: Callable[[Task], bool]) -> str | None:
    """Return the session in which `start_on` left the task that is meant, if there is one."""
    found = {id: task for id, task in StartedTasks(server.url).by_session().items() if is_meant(task)}
    if len(found) > 1:
        slugs = ", ".join(sorted(task.slug for task in found.values()))
        raise BadInput(f"several such tasks were started on {server.url}; name one: {slugs}")
    return next(iter(found), None)


async def grade_session(server: Runtime, session_id: str, answer: str) -> Frame:
    notes = StartedTasks(server.url)
    async with connected(server) as client:
        if not await _rejoin(client, session_id):
            notes.remove(session_id)
            raise Failed(
                f"{server.url} no longer has the task: it was graded, it expired or the server was "
                "restarted; start it again"
            )
        grade = await client.grade({"answer": answer})
        notes.remove(session_id)
        return grade


async def grade_unnoted(server: Runtime, task: Task, answer: str) -> Frame:
    """Grade the task that another program left parked, or else start this one first."""
    notes = StartedTasks(server.url)
    for session_id, other in notes.by_session().items():
        async with connected(server) as client:
            if await _rejoin(client, session_id):
                raise BadInput(
                    f"that task has not been started on {server.url}, and {other.slug} has; "
                    "use `hud task start` first"
                )
        notes.remove(session_id)
    async with connected(server) as client:
        try:
            grade = await client.grade({"answer": answer})
        except HudProtocolError as error:
            if error.message != "no task in progress":
                raise
        else:
            logger.warning("This is the grade of the server's one task in progress, started from elsewhere.")
            return grade
        logger.warning("No task was in progress, so %s is started and graded at once.", task.slug)
        network_of(client).use(task.runtime_config)
        await client.start_task(task.id, task.args)
        return await client.grade({"answer": answer})


@asynccontextmanager
async def _client_for(provider: Router, task: Task) -> AsyncIterator[HudClient]:
    async with batch(provider.open_batch(None)), provider(task) as runtime, connect(runtime) as client:
        network_of(client).use(task.runtime_config)
        yield client


async def _rejoin(client: HudClient, session_id: str) -> bool:
    try:
        await client.hello(session_id)
    except HudProtocolError as error:
        if error.code == INVALID_REQUEST and "unknown" in error.message:
            return False
        raise
    return True
