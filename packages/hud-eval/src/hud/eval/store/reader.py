"""Reading a stored job's overview and runs."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

from hud.agents.record import keep_usage, restore_outcome
from hud.agents.run import Run
from hud.agents.steps import Usage
from hud.eval.scheduling.budget import Spent
from hud.eval.store.database import snapshot
from hud.eval.store.errors import StoreError
from hud.eval.store.lock import is_locked
from hud.eval.store.settings import Settings, agent_label
from hud.eval.store.steps import make_lazy, plain_steps, read_steps
from hud.eval.store.values import decode

Status: TypeAlias = Literal["running", "completed", "interrupted", "stopped"]

_IDENTITY = ("job_id", "slug", "task_id", "args", "columns", "group_id", "state", "reward")


@dataclass(frozen=True)
class Overview:
    """A job without its runs. `settings` are those that it was last run with."""

    folder: Path
    id: str
    name: str
    group: int
    started_at: str
    status: Status
    stop_reason: str | None
    planned: int
    ended: int
    graded: int
    earned: float
    settings: Settings

    def as_data(self) -> dict[str, Any]:
        """Return the job's entry in a list of jobs."""
        return {
            "job_id": self.id,
            "path": str(self.folder),
            "status": self.status,
            "stop_reason": self.stop_reason,
            "name": self.name,
            "agent": agent_label(self.settings["agent"]),
            "started_at": self.started_at,
            "total": self.ended,
            "missing": self.planned - self.ended,
            "graded": self.graded,
            "errors": self.ended - self.graded,
            "reward": self.earned / self.graded if self.graded else None,
            "reward_errors_as_zero": self.earned / self.ended if self.ended else None,
        }


class StoredRun(Run):
    """One attempt of a stored job. Its steps, prompt and bindings stay on the disk until they are used."""

    slot: int
    state: Literal["running", "final", "retried", "abandoned"]
    folder: Path
    attempt_id: int

    @cached_property
    def prompt(self) -> Any:
        return self._detail["prompt"]

    @cached_property
    def bindings(self) -> Any:  # type: ignore[override]
        return self._detail["bindings"]

    def read_trace(self) -> dict[str, Any]:
        """Read its trace's `steps` and `extra`, without keeping them in memory."""
        return _rest_of_trace(self.folder, self.job_id, self.attempt_id)

    @cached_property
    def _detail(self) -> Any:
        with snapshot(self.folder, self.job_id) as db:
            return _detail(db, self.folder, self.attempt_id)


@contextmanager
def reading(folder: Path) -> Iterator["Reader"]:
    # Asked first, so that a job that ends meanwhile is not taken for an interrupted one.
    is_running = is_locked(folder)
    with snapshot(folder) as db:
        yield Reader(db, folder, is_running)


class Reader:
    """A reader of one snapshot of a stored job. Damage raises `StoreError`."""

    def __init__(self, db: sqlite3.Connection, folder: Path, is_running: bool = False) -> None:
        self._db = db
        self._folder = folder
        self._is_running = is_running

    def overview(self) -> Overview:
        with self._damage():
            job_id, name, group = self._one("SELECT id, name, group_size FROM job")
            (planned,) = self._one("SELECT sum(slots) FROM batches")
            (started_at,) = self._one("SELECT started_at FROM executions ORDER BY id")
            reason, settings = self._one("SELECT stop_reason, settings FROM executions ORDER BY id DESC")
            ended, graded, earned = self._one(
                "SELECT count(*), count(reward), total(reward) FROM attempts WHERE state = 'final'"
            )
            return Overview(
                folder=self._folder,
                id=job_id,
                name=self._decode(name),
                group=group,
                started_at=started_at,
                status="running" if self._is_running else status_of(planned - ended, reason),
                stop_reason=reason and self._decode(reason),
                planned=planned,
                ended=ended,
                graded=graded,
                earned=earned,
                settings=self._decode(settings),
            )

    def spending(self) -> Spent:
        """Return the cost and tokens of every attempt, also those that were cut short."""
        usd, tokens = self._one(
            "SELECT total(json_extract(outcome, '$.usage.cost_usd')), "
            "total(json_extract(outcome, '$.usage.prompt_tokens')) "
            "+ total(json_extract(outcome, '$.usage.completion_tokens')) FROM attempts"
        )
        return Spent(usd, int(tokens))

    def is_mixed(self) -> bool:
        """Whether it was resumed with other code in the environment, or another agent, config or server."""
        firsts: dict[int, object] = {}
        with self._damage():
            for batch, text in self._db.execute("SELECT batch, settings FROM executions ORDER BY id"):
                settings = self._decode(text)
                makings = (
                    settings["agent"],
                    settings.get("base_urls") or {},
                    [it["files"] for it in settings["sources"]],
                )
                if firsts.setdefault(batch, makings) != makings:
                    return True
        return False

    def runs(self) -> Iterator[StoredRun]:
        """The result of each rollout that has one, in the job's order, with its failed attempts."""
        failed = self.failed_attempts()
        for run in self._select("state = 'final' ORDER BY slot"):
            run.failed_attempts = failed.get(run.slot, run.failed_attempts)
            yield run

    def failed_attempts(self) -> dict[int, list[Run]]:
        by_slot: dict[int, list[Run]] = {}
        for run in self._select("state = 'retried' ORDER BY attempts.id"):
            by_slot.setdefault(run.slot, []).append(run)
        return by_slot

    def attempts(self, name: str = "") -> Iterator[StoredRun]:
        """Yield the attempts, in any state, whose trace id begins with `name` or whose slug it is."""
        return self._select(
            "substr(json_extract(outcome, '$.trace_id'), 1, length(?1)) = ?1 "
            "OR json_extract(row, '$.slug') = ?1 ORDER BY slot, attempts.id",
            name.encode(errors="replace").decode(),
        )

    def record(self, run: StoredRun, *, steps: bool) -> dict[str, Any]:
        """All that was saved of an attempt, as plain data."""
        with self._damage():
            started_at, ended_at, outcome, detail = self._db.execute(
                "SELECT started_at, ended_at, outcome, detail FROM attempts WHERE id = ?", (run.attempt_id,)
            ).fetchone()
            record = {
                **{name: getattr(run, name) for name in _IDENTITY},
                **self._decode(outcome),
                **self._decode(detail),
                "started_at": started_at,
                "ended_at": ended_at,
                "failed_attempts": [
                    {"trace_id": it.trace_id, "error": it.error and asdict(it.error)}
                    for it in run.failed_attempts
                ],
            }
            for name in ("error", "teardown_error"):
                if error := getattr(run, name):  # An older release did not store all that it has.
                    record[name] = {"after_agent": error.after_agent} | record[name]
            if steps:
                record["steps"] = list(plain_steps(self._db, self._folder, run.attempt_id))
            return record

    def _select(self, where: str, *values: object) -> Iterator[StoredRun]:
        with self._damage():
            (job_id,) = self._one("SELECT id FROM job")
            last_text, row = None, {}
            for attempt, slot, state, reward, outcome, group_id, text in self._db.execute(
                "SELECT attempts.id, slot, state, reward, outcome, group_id, row "
                f"FROM attempts JOIN tasks ON first_slot = task WHERE {where}",
                values,
            ):
                if text != last_text:
                    last_text, row = text, self._decode(text)
                run = StoredRun(None, row["id"], row.get("args"))
                del run.prompt, run.bindings
                run.slug, run.columns = row["slug"], row.get("columns") or {}
                run.job_id, run.group_id, run.slot = job_id, group_id, slot
                run.state = "abandoned" if state == "running" and not self._is_running else state
                run.folder, run.attempt_id = self._folder, attempt
                _fill(run, reward, self._decode(outcome))
                yield run

    def _one(self, query: str) -> Any:
        return self._db.execute(f"{query} LIMIT 1").fetchone()

    def _decode(self, text: str) -> Any:
        return decode(text, self._folder)

    @contextmanager
    def _damage(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError) as error:
            raise StoreError(f"the job in {self._folder} is damaged: {error!r}") from error


def status_of(missing: int, stop_reason: str | None) -> Status:
    return "stopped" if stop_reason else "interrupted" if missing else "completed"


def _fill(run: StoredRun, reward: float | None, outcome: dict[str, Any]) -> None:
    restore_outcome(run, outcome, reward)
    keep_usage(run, Usage.model_construct(**outcome["usage"]) if "usage" in outcome else None)
    make_lazy(run.trace, partial(_rest_of_trace, run.folder, run.job_id, run.attempt_id))


def _detail(db: sqlite3.Connection, folder: Path, attempt: int) -> Any:
    (text,) = db.execute("SELECT detail FROM attempts WHERE id = ?", (attempt,)).fetchone()
    return decode(text, folder)


def _rest_of_trace(folder: Path, job_id: str | None, attempt: int) -> dict[str, Any]:
    with snapshot(folder, job_id) as db:
        return {"steps": read_steps(db, folder, attempt), "extra": _detail(db, folder, attempt)["extra"]}
