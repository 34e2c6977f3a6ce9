"""Grading a stored job's rollouts again, from the answers and files that it has kept."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hud._async.tasks import in_thread
from hud.agents.run import Run
from hud.agents.session import TaskSession
from hud.agents.trace import Step
from hud.eval.common.timeouts import Timeouts
from hud.eval.job import Job, JobWork
from hud.eval.providers.router import Router
from hud.eval.rollouts.keeping import is_saved_turn
from hud.eval.rollouts.moments import Moment, digest_of, restore
from hud.eval.rollouts.replay import Replay
from hud.eval.scheduling.budget import Budget
from hud.eval.scheduling.scheduler import Replays, Scheduler
from hud.eval.store import batches, row_files
from hud.eval.store.batches import Repeats
from hud.eval.store.database import snapshot
from hud.eval.store.folder import execute, secrets_of
from hud.eval.store.reader import Reader, StoredRun
from hud.eval.store.saved_files import load_pack
from hud.protocol.errors import ReplayError
from hud.protocol.kept_files import KEPT_FILES, SAVED_FILES
from hud.protocol.runtime import Provider


async def regrade(
    folder: Path,
    job: Job,
    runtime: Provider | None,
    max_concurrent: int | None,
    on_run: Callable[[Run], None],
) -> None:
    """Grade each rollout of the job in `folder` with today's graders, into the new and stored `job`."""
    work, router = JobWork(job), Router.of(runtime)
    store = work.state.store
    assert store is not None
    with snapshot(folder) as db:
        reader = Reader(db, folder)
        old_id, earlier = reader.overview().id, {run.slot: run for run in reader.runs()}
        whole = batches.owed(db, folder, {}, Repeats(False, False), secrets_of(None, router, ()))
    runs: dict[int, Run] = {}
    keep = work.keeper(runs, on_run)
    try:
        with work.running():
            async with store.writing() as writer:
                for batch in whole:
                    saved, group = batch.settings, batch.group
                    replays = Replays(
                        {"regrade": old_id},
                        lambda slot: _Regrade(earlier[slot.index], folder),
                        batch.slots[0].group_id if saved.get("replays") else None,
                        saved["agent"],
                    )
                    scheduler = Scheduler(
                        _no_agent,
                        router,
                        job.id,
                        max_concurrent or saved["max_concurrent"],
                        Timeouts(**saved["timeouts"]),
                        saved["retries"],
                        stop_early=False,
                        budget=Budget(None, None),
                        replays=replays,
                    )
                    slots = row_files.relocated(batch.slots, saved.get(row_files.KEY), folder)
                    tasks = [slot.task for slot in slots[::group]]
                    execution = await store.add(writer, work.identity, tasks, group, scheduler)
                    job.missing += len(execution.slots)
                    ended = [slot for slot in execution.slots if slot.index in earlier]
                    await execute(writer, replace(execution, slots=ended), keep)
    finally:
        job.runs = [runs[index] for index in sorted(runs)]


async def _no_agent(run: Run) -> None:
    raise AssertionError("every turn is answered by its replay")


class _Regrade(Replay):
    """Each turn of a stored run, in which the new run is given that one's steps."""

    def __init__(self, earlier: StoredRun, folder: Path) -> None:
        self._earlier, self._folder = earlier, folder
        self._turns: list[tuple[list[Step], Mapping[str, Any]]] = []

    async def prepare(self, run: Run) -> None:
        earlier = self._earlier
        run.parent, run.taken_over = earlier.parent, earlier.taken_over
        trace = await in_thread(earlier.read_trace)
        steps, run.trace.extra = trace["steps"], trace["extra"]
        since: list[Step] = []
        for step in steps:
            if is_saved_turn(step):
                self._turns.append((since, step.extra[SAVED_FILES]))
                since = []
            else:
                since.append(step)
        if not self._turns:
            reason = (
                f"it ended before its turn did ({earlier.error})"
                if earlier.error
                else "its files were not kept"
            )
            raise ReplayError(reason)
        for _, saved in self._turns:
            if refusal := saved.get("refusal"):
                raise ReplayError(refusal)
            if digest_of(saved["answer"]) != saved["answer_digest"]:
                raise ReplayError("its answer was not stored as it was, as when it holds a secret")

    async def begin_turn(self, run: Run, session: TaskSession) -> bool:
        if session.turn > len(self._turns):
            raise ReplayError(f"its template now asks for turn {session.turn}, which its agent never took")
        steps, saved = self._turns[session.turn - 1]
        files = (
            await in_thread(lambda: load_pack(self._folder, saved["manifest"]))
            if "manifest" in saved
            else None
        )
        await restore(Moment(saved["prompt"], saved["answer"], files), run, session)
        if session.turn == 1:
            run.trace.steps.clear()
        else:  # The template's reply to the last answer, what it kept, and its next prompt are today's.
            steps = [it for it in steps if not (it.task_call or KEPT_FILES in it.extra)]
            del run.trace.steps[-1]
        for step in steps:
            run.record(step.model_copy())
        earlier = self._earlier
        run.trace.stop_reason = earlier.trace.stop_reason
        if earlier.error and earlier.error.fault == "agent" and not earlier.error.after_agent:
            run.error, run.trace.status = earlier.error, "error"
        return True
