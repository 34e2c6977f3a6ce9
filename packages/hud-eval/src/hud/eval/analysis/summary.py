"""A job's rewards in a few numbers, and broken down on request."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, fields
from functools import cached_property
from itertools import chain
from operator import countOf
from statistics import median_high
from typing import Any, Generic, Self, TypeVar

from hud.agents.record import failed_after_agent
from hud.agents.run import Run
from hud.eval.analysis.ranking import GroupKey, ranked_groups
from hud.eval.analysis.spending import Spending
from hud.eval.analysis.statistics import ROUNDING, Groups, Interval, clustered_interval, mean, pass_at_k

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")

_NO_VALUE = "(none)"


class _Assisted(float):
    """The reward of a run that a person took over. The mark follows it into every mean."""

    __slots__ = ()


class _WithFailures(tuple[float | None, ...]):
    """A task's rewards, with how many of its runs failed after the agent. That follows it into every mean."""

    after_agent: int


@dataclass(frozen=True)
class Mean:
    """The mean reward of some runs, with the counts behind it.

    Attributes:
        tasks: How many tasks the runs belong to.
        graded_tasks: How many of those have a graded run.
        total: How many runs there are.
        graded: How many of them have a reward.
        errors: How many have none.
        reward: The mean over the graded runs, or None if there are none.
        reward_errors_as_zero: The mean over all runs, with each ungraded one as 0.
        ci95: A 95% interval for `reward`, where one can be given.
        taken_over: In how many graded runs a person took over the desktop.
        after_agent: How many runs failed after the agent, which may have caused that. Most are among the
            errors. Those that were surely its doing are among the graded, with 0.
    """

    tasks: int
    graded_tasks: int
    total: int
    graded: int
    errors: int
    reward: float | None
    reward_errors_as_zero: float | None
    ci95: Interval | None
    taken_over: int
    after_agent: int = field(default=0, kw_only=True)

    def __str__(self) -> str:
        return describe(self.reward, self.graded, self.errors, self.taken_over, self.after_agent)


@dataclass(frozen=True)
class PassRate:
    """pass@k over the `tasks` that have k graded runs, and with ungraded runs counted as failures."""

    rate: float
    tasks: int
    rate_errors_as_zero: float


@dataclass(frozen=True)
class Group:
    """The rollouts that share a `group_id` and are trained on. `graded` counts them."""

    slug: str
    group_id: str | None
    graded: int
    reward: float


@dataclass(frozen=True)
class Summary(Mean):
    """The figures of a whole job. A breakdown is computed when it is read, and lists large parts first."""

    pass_at_k: dict[int, float]
    runs: InitVar[Sequence[Run]] = ()

    def __post_init__(self, runs: Sequence[Run]) -> None:
        # Not a field: the figures alone are a summary's value. Copied, because a job goes on growing.
        self._runs: Sequence[Run]
        object.__setattr__(self, "_runs", tuple(runs))

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        return cls._of(list(rewards_by_slug(runs).values()), runs)

    @classmethod
    def of_rewards(cls, rewards_by_task: Iterable[Sequence[float | None]]) -> Self:
        """Summarise bare rewards, a sequence for each task. The result has no breakdowns."""
        return cls._of([task for task in rewards_by_task if task], ())

    @classmethod
    def _of(cls, tasks: Sequence[Sequence[float | None]], runs: Sequence[Run]) -> Self:
        groups = _graded(tasks)
        rates = pass_at_k(_passes(groups), _worthwhile_ks(groups))
        figures = _mean_of(groups, sum(map(len, tasks)), len(tasks), count_after_agent(tasks))
        return cls(**vars(figures), pass_at_k={k: rate for k, (rate, _) in rates.items()}, runs=runs)

    @cached_property
    def pass_rates(self) -> dict[int, PassRate]:
        """`pass_at_k` with its denominators."""
        tasks = list(self._rewards.values())
        as_zero = pass_at_k(_passes(tasks), self.pass_at_k)
        graded = pass_at_k(_passes(_graded(tasks)), self.pass_at_k)
        return {k: PassRate(rate, count, as_zero[k][0]) for k, (rate, count) in graded.items()}

    @cached_property
    def usage(self) -> Spending:
        """The tokens and cost of the runs and their failed attempts."""
        return Spending.of_runs(self._runs)

    @cached_property
    def stop_reasons(self) -> dict[str, int]:
        """How many runs ended for each reason, commonest first. Some agents give none."""
        counts = Counter(run.trace.stop_reason for run in self._runs)
        return {str(reason): number for reason, number in counts.most_common() if reason is not None}

    @cached_property
    def by_template(self) -> Mapping[str, Mean]:
        """The mean for each template, by its id."""
        return self._split([run.task_id for run in self._rows])

    @cached_property
    def by_column(self) -> Mapping[str, Mapping[str, Mean]]:
        """The means by a column's name, then by its value as text. Rows that lack it are under `(none)`."""
        names = Counter(chain.from_iterable(run.columns for run in self._rows))
        return _Lazy({name: name for name, _ in names.most_common()}, self._split_by_column)

    @cached_property
    def by_subscore(self) -> Mapping[str, Mean]:
        """The mean of each subscore. Its errors are the failed runs that would have reported it."""
        reports: defaultdict[str, tuple[list[str], list[float]]] = defaultdict(lambda: ([], []))
        failed = [run for run in self._runs if run.reward is None or failed_after_agent(run)]
        failed_slugs = {run.slug for run in failed}
        of_task: dict[str, set[str]] = {}
        of_template: dict[str, set[str]] = {}
        for run in self._runs:
            if run.reward is None or failed_after_agent(run):
                continue
            found = subscores_by_path(parts) if (parts := run.evaluation.get("subscores")) else {}
            for name, value in found.items():
                slugs, values = reports[name]
                slugs.append(run.slug)
                values.append(_Assisted(value) if run.taken_over else value)
            if run.slug in failed_slugs:
                of_task.setdefault(run.slug, set()).update(found)
            if failed and found:
                of_template.setdefault(run.task_id, set(found)).intersection_update(found)
        # One template may serve unrelated tasks, so a task that was never graded gets only what they share.
        missing = [
            (name, failed_after_agent(run))
            for run in failed
            for name in of_task.get(run.slug, of_template.get(run.task_id, ()))
        ]
        errors, after_agent = (
            Counter(name for name, _ in missing),
            Counter(name for name, it in missing if it),
        )
        largest_first = sorted(reports, key=lambda name: -len(reports[name][0]))
        parts = {name: (*reports[name], errors[name], after_agent[name]) for name in largest_first}
        return _Lazy(parts, _mean_of_subscore)

    @property
    def groups(self) -> int:
        """How many groups have two rollouts or more to train on, and so could differ."""
        return len(self._groups)

    @cached_property
    def flat_groups(self) -> list[Group]:
        """The groups whose rewards are all equal, so that no rollout in them has an advantage."""
        return [
            Group(slug, group_id, len(rewards), max(rewards))
            for (slug, group_id), rewards in self._groups.items()
            if max(rewards) - min(rewards) < ROUNDING
        ]

    @cached_property
    def _groups(self) -> dict[GroupKey, list[float]]:
        groups = {} if self.total == self.tasks else ranked_groups(self._runs)
        return {key: list(rewards.values()) for key, rewards in groups.items() if len(rewards) > 1}

    @cached_property
    def _rewards(self) -> dict[str, tuple[float | None, ...]]:
        return rewards_by_slug(self._runs)

    @cached_property
    def _rows(self) -> list[Run]:
        """A run of each task, in the order of `_rewards`."""
        return list({run.slug: run for run in self._runs}.values())

    def _split_by_column(self, name: str) -> Mapping[str, Mean]:
        return self._split([column_label(run.columns.get(name)) for run in self._rows])

    def _split(self, labels: Sequence[str]) -> Mapping[str, Mean]:
        parts = _grouped(labels, self._rewards.values())
        return _Lazy(dict(sorted(parts.items(), key=lambda part: -len(part[1]))), _mean_of_tasks)


def rewards_by_slug(runs: Sequence[Run]) -> dict[str, tuple[float | None, ...]]:
    """Group the runs' rewards by task, with None for an ungraded run."""
    rewards = [
        _Assisted(run.reward) if run.taken_over and run.reward is not None else run.reward for run in runs
    ]
    tasks = _grouped([run.slug for run in runs], rewards)
    for slug, number in Counter(run.slug for run in runs if failed_after_agent(run)).items():
        tasks[slug] = marked = _WithFailures(tasks[slug])
        marked.after_agent = number
    return tasks


def count_after_agent(tasks: Iterable[Sequence[float | None]]) -> int:
    """Count the runs that failed after the agent, among tasks that came from `rewards_by_slug`."""
    return sum(task.after_agent for task in tasks if type(task) is _WithFailures)


def count_taken_over(rewards: Iterable[float | None]) -> int:
    """Count the runs that a person took over, among rewards that came from `rewards_by_slug`."""
    return countOf(map(type, rewards), _Assisted)


def describe(reward: float | None, graded: int, errors: int, taken_over: int, after_agent: int) -> str:
    """A mean in words, never without its denominator and the mean with errors as zero."""
    failures = f"{errors} error{'' if errors == 1 else 's'}"
    if after_agent:
        failures += f", {after_agent} failed after the agent"
    if reward is None:
        return f"no reward: 0 of {errors} graded, {failures}"
    as_zero = figure(reward * (graded / (graded + errors)))
    helped = f" ({taken_over} taken over)" if taken_over else ""
    return f"reward {figure(reward)} over {graded} graded{helped}, {as_zero} with errors as zero, {failures}"


def mean_as_data(mean: Mean) -> dict[str, Any]:
    return {it.name: getattr(mean, it.name) for it in fields(Mean)}


def natural_order(label: str) -> list[tuple[int, str]]:
    """Return a sort key by which `level 2` comes before `level 10`."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"(\d+)", label))]


def figure(value: float) -> str:
    """Format with three decimals, or more where three would pass off a near miss as exactly 0 or 1."""
    text = f"{value:z.3f}"
    if abs(value) >= 1e6:
        return f"{value:.3g}"
    if text in ("0.000", "1.000") and abs(value - float(text)) >= 1e-6:
        return f"{value:.6f}".rstrip("0")
    return text


class _Lazy(Mapping[str, _Result], Generic[_Part, _Result]):
    """A mapping that computes only the values that are read, so that a column of unique ids costs little."""

    def __init__(self, parts: Mapping[str, _Part], compute: Callable[[_Part], _Result]) -> None:
        self._parts, self._compute = parts, compute
        self._results: dict[str, _Result] = {}

    def __getitem__(self, key: str) -> _Result:
        if key not in self._results:
            self._results[key] = self._compute(self._parts[key])
        return self._results[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return repr(dict(self))


def _grouped(keys: Sequence[str], values: Collection[_Part]) -> dict[str, tuple[_Part, ...]]:
    # The collector soon ignores a tuple of numbers. A list per run would have it rescan the whole job.
    if len(set(keys)) == len(keys):
        return dict(zip(keys, zip(values), strict=True))
    groups = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        groups[key].append(value)
    return {key: tuple(group) for key, group in groups.items()}


def _graded(tasks: Iterable[Sequence[Any]]) -> list[Sequence[float]]:
    """Drop the ungraded runs, and the tasks that have no others. A task with no error is not copied."""
    groups = ([it for it in task if it is not None] if None in task else task for task in tasks)
    return [group for group in groups if group]


def _mean_of_tasks(tasks: Sequence[Sequence[float | None]]) -> Mean:
    return _mean_of(_graded(tasks), sum(map(len, tasks)), len(tasks), count_after_agent(tasks))


def _mean_of_subscore(report: tuple[list[str], list[float], int, int]) -> Mean:
    slugs, values, errors, after_agent = report
    by_slug = _grouped(slugs, values)
    return _mean_of(list(by_slug.values()), len(values) + errors, len(by_slug), after_agent)


def _mean_of(groups: Groups, total: int, tasks: int, after_agent: int) -> Mean:
    rewards = list(chain.from_iterable(groups))
    # Who runs one task asks about that task, and there each rollout is a fresh draw.
    clusters = [[reward] for reward in rewards] if tasks == 1 else groups
    errors = total - len(rewards)
    return Mean(
        tasks=tasks,
        graded_tasks=len(groups),
        total=total,
        graded=len(rewards),
        errors=errors,
        reward=mean(rewards) if rewards else None,
        reward_errors_as_zero=mean(rewards + [0.0] * errors) if total else None,
        ci95=clustered_interval(clusters),
        taken_over=count_taken_over(rewards),
        after_agent=after_agent,
    )


def _passes(tasks: Iterable[Sequence[float | None]]) -> Counter[tuple[int, int]]:
    return Counter((len(task), len([it for it in task if it and it > 1 - ROUNDING])) for task in tasks)


def _worthwhile_ks(groups: Groups) -> list[int]:
    """Choose ks up to what half of the tasks allow, so that one error doesn't cost the largest k."""
    most = median_high(map(len, groups)) if groups else 0
    return [k for k in {most, 5, 10, 100, *(2**power for power in range(most.bit_length()))} if 0 < k <= most]


def column_label(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return _NO_VALUE
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | tuple | dict):
        try:
            return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
        except (TypeError, ValueError):
            return repr(value)
    return str(value)


def subscores_by_path(parts: object, prefix: str = "") -> dict[str, float]:
    """Flatten subscores to their values by path, as in `tests/unit`. Anything malformed is skipped."""
    found: dict[str, float] = {}
    for number, part in enumerate(parts if isinstance(parts, list) else (), 1):
        if not isinstance(part, dict):
            continue
        name, value = part.get("name"), part.get("value")
        if isinstance(name, str) and isinstance(value, int | float) and abs(value) < 1e300:
            path = f"{prefix}{name} #{number}" if prefix + name in found else prefix + name
            found[path] = float(value)
            if children := part.get("children"):
                found |= subscores_by_path(children, f"{path}/")
    return found
