"""Each task's mean, with its rollouts' rewards and trace ids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TextIO

from hud.agents.run import Run
from hud.eval.analysis.statistics import mean
from hud.eval.analysis.summary import describe, figure
from hud.eval.cli.render.listing import print_listing
from hud.eval.cli.render.page import cell, marked, one_line

_LONGEST_CAUSE = 100


class _Error(NamedTuple):
    """A run's error in short."""

    phase: str
    fault: str
    type: str
    message: str
    after_agent: bool


class Rollout(NamedTuple):
    """The part of a run that is listed. A large job's answers and grades need not stay in memory."""

    trace_id: str | None
    reward: float | None
    taken_over: bool
    error: _Error | None


class _Figures(NamedTuple):
    """A task's mean and counts, named as in a job's summary."""

    total: int
    graded: int
    errors: int
    reward: float | None
    reward_errors_as_zero: float
    taken_over: int
    after_agent: int


def rewards_of_tasks(runs: Iterable[Run]) -> dict[str, list[Rollout]]:
    """Group the runs by slug, in the job's order."""
    tasks: dict[str, list[Rollout]] = {}
    for run in runs:
        error = None
        if it := run.error:
            error = _Error(it.phase, it.fault, it.type, one_line(it.message, _LONGEST_CAUSE), it.after_agent)
        tasks.setdefault(run.slug, []).append(Rollout(run.trace_id, run.reward, run.taken_over, error))
    return tasks


def print_tasks(tasks: Mapping[str, Sequence[Rollout]], file: TextIO) -> None:
    """Print each task above its rollouts, or in a pipe, a line for each rollout that names its task too."""
    if not file.isatty():
        print_listing((), _rows(tasks), file)
        return
    # These are plain lines, since laying out a large job as a table would take minutes.
    for slug, rollouts in tasks.items():
        it = _figures(rollouts)
        summary = describe(it.reward, it.graded, it.errors, it.taken_over, it.after_agent)
        lines = [f"{one_line(slug)}: {summary}"]
        for rollout in rollouts:
            trace_id, reward, note = _cells(rollout)
            lines.append(f"  {one_line(trace_id)}  {reward:>8}  {note}".rstrip())
        print("\n".join(lines), file=file)


def tasks_as_json(runs: Iterable[Run]) -> dict[str, Any]:
    """Return each task's figures and `runs`, by its slug."""
    return {
        slug: {
            **_figures(rollouts)._asdict(),
            "runs": [it._asdict() | {"error": it.error and it.error._asdict()} for it in rollouts],
        }
        for slug, rollouts in rewards_of_tasks(runs).items()
    }


def _rows(tasks: Mapping[str, Sequence[Rollout]]) -> Iterator[list[str]]:
    for slug, rollouts in tasks.items():
        it = _figures(rollouts)
        reward, graded = marked(cell(it.reward), it.taken_over), f"{it.graded}/{it.total}"
        task = [slug, reward, graded, cell(None if it.reward is None else it.reward_errors_as_zero)]
        yield from ([*task, *_cells(rollout)] for rollout in rollouts)


def _figures(rollouts: Sequence[Rollout]) -> _Figures:
    rewards = [it.reward for it in rollouts if it.reward is not None]
    errors = len(rollouts) - len(rewards)
    return _Figures(
        total=len(rollouts),
        graded=len(rewards),
        errors=errors,
        reward=mean(rewards) if rewards else None,
        reward_errors_as_zero=mean(rewards + [0.0] * errors),
        taken_over=sum(it.taken_over and it.reward is not None for it in rollouts),
        after_agent=sum(it.error is not None and it.error.after_agent for it in rollouts),
    )


def _cells(rollout: Rollout) -> tuple[str, str, str]:
    """Return a rollout's trace id, its reward, and a note of what went wrong or who helped."""
    reward = "ungraded" if rollout.reward is None else marked(figure(rollout.reward), rollout.taken_over)
    notes = ["taken over by a person"] if rollout.taken_over else []
    if error := rollout.error:
        after = ", after the agent" if error.after_agent else ""
        headline = one_line(f"{error.type} in {error.phase} ({error.fault}){after}")
        notes.append(f"{headline}: {error.message}" if error.message else headline)
    return rollout.trace_id or "-", reward, "; ".join(notes)
