"""Rows, with where each one was written."""

from dataclasses import dataclass, field

from hud.environment.env import Environment
from hud.environment.sources import SourceError
from hud.protocol.task import Task


class TaskFileError(SourceError):
    """The message begins with the file, and the line where there is one."""


@dataclass
class Rows:
    tasks: list[Task] = field(default_factory=list)
    # By slug: `tasks.jsonl:3`, or `env.py: tasks[2]`.
    places: dict[str, str] = field(default_factory=dict)
    # Those that a Python source declares.
    environments: list[Environment] = field(default_factory=list)

    def add(self, task: Task, place: str) -> None:
        if task.slug in self.places:
            raise TaskFileError(
                f"{place}: the row {task.slug!r} repeats {self.places[task.slug]}; "
                "remove one, or give each a slug of its own"
            )
        self.tasks.append(task)
        self.places[task.slug] = place
