"""Rows, with where each one was written."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hud.environment.env import Environment
from hud.eval.common.errors import TaskFileError
from hud.protocol.task import Task, default_slug

_MOST_PROBLEMS = 10
_EXTRA_DIGITS = 8


def summarise(problems: Sequence[str]) -> str:
    more = [f"and {len(problems) - _MOST_PROBLEMS} more"] if len(problems) > _MOST_PROBLEMS else []
    return "\n".join([*problems[:_MOST_PROBLEMS], *more])


@dataclass
class Rows:
    """The rows of a source, each with a unique slug, and where each was written."""

    tasks: list[Task] = field(default_factory=list)
    # By slug: `tasks.jsonl:3`, or `env.py: tasks[2]`.
    places: dict[str, str] = field(default_factory=dict)
    # Those that reading the rows imported, and their file if that is not the source itself.
    environments: list[Environment] = field(default_factory=list)
    declared_in: str | None = None
    # The position of the first row that had each slug.
    _firsts: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add(self, task: Task, place: str) -> None:
        """Add a row, or raise `TaskFileError` for a repeat. Default slugs that collide are made longer."""
        if (position := self._firsts.setdefault(task.slug, len(self.tasks))) < len(self.tasks):
            first = self.tasks[position]
            if _is_chance(first, task):
                # Both change, so that a slug never passes to another row when the file is reordered.
                self.tasks[position], task = _with_long_slug(first), _with_long_slug(task)
                self.places[self.tasks[position].slug] = self.places.pop(first.slug)
            else:
                task = task.model_copy(update={"slug": first.slug})  # A repeat, whichever slug that has now.
        if task.slug in self.places:
            raise TaskFileError(
                f"{place}: the row {task.slug!r} repeats {self.places[task.slug]}; "
                "remove one, or give each a slug of its own"
            )
        self.tasks.append(task)
        self.places[task.slug] = place


def _is_chance(one: Task, other: Task) -> bool:
    """Whether two different rows share a default slug by chance, as is likely among 100,000 rows."""
    slugs = [_long_slug(one), _long_slug(other)]
    return slugs[0] != slugs[1] and all(slug[:-_EXTRA_DIGITS] == other.slug for slug in slugs)


def _with_long_slug(task: Task) -> Task:
    return task.model_copy(update={"slug": _long_slug(task)})


def _long_slug(task: Task) -> str:
    return default_slug(task, 8 + _EXTRA_DIGITS)
