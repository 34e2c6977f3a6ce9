"""What a driver and a worker tell each other. Both send them in batches, and in order."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from hud.eval.common.timeouts import Timeouts
from hud.eval.ray.pickling import Pickled
from hud.eval.ray.reports import Report
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

# A row and its verifier, each with the provider for its template's file.
RowProviders: TypeAlias = list[tuple[Task, Provider]]


@dataclass(frozen=True, slots=True)
class Opening:
    """What a worker needs once. `secrets` are the names of some of the `variables`."""

    provider: Pickled
    folder: str
    import_path: list[Path]
    variables: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...]
    log_level: int


@dataclass(frozen=True, slots=True)
class Play:
    """The command to run a rollout. `row` holds the task and, if the worker has none, its `RowProviders`."""

    rollout: int
    agent: int
    row: Pickled
    timeouts: Timeouts
    trace_id: str | None
    job_id: str | None
    group_id: str | None
    keeps_files: bool
    records_video: bool


@dataclass(frozen=True, slots=True)
class Cancel:
    """The command to cancel a rollout."""

    rollout: int


@dataclass(frozen=True, slots=True)
class Forget:
    """The command to drop an agent, whose batch is over."""

    agent: int


@dataclass(frozen=True, slots=True)
class Update:
    """The event that a rollout has gone further."""

    rollout: int
    stage: Literal["running", "graded", "ended"]
    report: Report


@dataclass(frozen=True, slots=True)
class Files:
    """The event that a rollout has saved files. `data` is the next part of their pack, or empty after it."""

    rollout: int
    data: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Video:
    """The event that a file of a rollout's videos has grown."""

    rollout: int
    name: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Log:
    """The event that the SDK has logged something on a worker."""

    logger: str
    level: int
    text: str


WorkerCommand: TypeAlias = Play | Cancel | Forget
WorkerEvent: TypeAlias = Update | Files | Video | Log
