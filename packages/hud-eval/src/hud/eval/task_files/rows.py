"""Rows, with where each one was written."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hud.environment.env import Environment
from hud.environment.sources import SourceError
from hud.protocol.task import Task

_MOST_PROBLEMS = 10


class TaskFileError(SourceError):
    """The message begins with the file, and the line where there is one."""


def summarise(problems: Sequence[str]) -> str:
    more = [f"and {len(problems) - _MOST_PROBLEMS} more"] if len(problems) > _MOST_PROBLEMS else []
    return "\n".join([*problems[:_MOST_PROBLEMS], *more])


@dataclass
class Rows:
    tasks: list[Task] = field(default_factory=list)
    # By slug: `tasks.jsonl:3`, or `env.py: tasks[2]`.
    places: dict[str, str] = field(default_factory=dict)
    # Those that reading the rows imported, and their file if that is not the source itself.
    environments: list[Environment] = field(default_factory=list)
    declared_in: str | None = None
    # The file or folder that a provider serves, once one is chosen. None for a running server.
    served: str | None = None

    def add(self, task: Task, place: str) -> None:
        if task.slug in self.places:
            raise TaskFileError(
                f"{place}: the row {task.slug!r} repeats {self.places[task.slug]}; "
                "remove one, or give each a slug of its own"
            )
        self.tasks.append(task)
        self.places[task.slug] = place
