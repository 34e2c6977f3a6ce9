"""A job, as text for people and as JSON for programs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from itertools import islice
from statistics import fmean, median
from typing import Any, TextIO

from pydantic_core import to_jsonable_python

from hud.agents.outcome import RunError
from hud.agents.record import failed_after_agent
from hud.agents.run import Run
from hud.eval.analysis.causes import Cause, causes_of, users_frames
from hud.eval.analysis.spending import Spending
from hud.eval.analysis.statistics import ROUNDING
from hud.eval.analysis.summary import Mean, Summary, figure, mean_as_data, natural_order
from hud.eval.cli.render.page import Page, cell, count, duration, marked, one_line, span, with_after_agent
from hud.eval.job import Job
from hud.eval.store import StoreError
from hud.eval.store.totals import spending_in

_MOST_CAUSES = 5
_TRACEBACK_LINES = 6
_OUTPUT_LINES = 6
_MOST_ROWS = 8
_MOST_TABLES_OF_COLUMNS = 3
_MOST_KS = 5
# Past these, a column is an id or free text, and the rows are a data set's whole metadata.
_MOST_PARTS = 100
_MOST_COLUMNS = 12
_ERROR_FIELDS = [field.name for field in fields(RunError)]
_USAGE_FIELDS = [field.name for field in fields(Spending)]


def print_job(job: Job, file: TextIO) -> None:
    """Print a job's report. The headline comes last, where the eye is when a command ends."""
    page, summary = Page(file), job.summary
    print_causes(page, job.runs)
    if summary.graded:
        page.tables(*_breakdowns(summary))
    if len(summary.pass_at_k) > 1:
        page.tables(_pass_table(summary))
    if notes := [*_notes(job.runs, summary), *_spending_notes(job)]:
        page.section()
        for note in notes:
            page.line(note)
    page.section()
    page.line((str(summary), "bold" if summary.graded else "bold red"))
    if summary.ci95:
        scope = "for this task alone" if summary.tasks == 1 else f"from {count(summary.graded_tasks, 'task')}"
        page.line(f"95% interval {span(summary.ci95)}", (f", {scope}", "dim"))


def print_causes(page: Page, runs: Sequence[Run]) -> None:
    causes = causes_of(runs)
    for cause in causes[:_MOST_CAUSES]:
        _print_cause(page, cause)
    if rest := causes[_MOST_CAUSES:]:
        page.section()
        errors = count(sum(len(cause.runs) for cause in rest), "more error")
        page.line((f"and {errors} of {count(len(rest), 'other cause')}, which --json lists", "dim"))


def as_json(job: Job, status: str) -> dict[str, Any]:
    summary = job.summary
    return {
        "job_id": job.id,
        "status": status,
        **mean_as_data(summary),
        "pass_at_k": summary.pass_at_k,
        "pass_rates": {k: dict(vars(rate)) for k, rate in summary.pass_rates.items()},
        "by_template": _parts(summary.by_template),
        "by_column": {str(name): _parts(parts) for name, parts in _categories(summary)},
        "by_subscore": _parts(summary.by_subscore),
        "groups": summary.groups,
        "flat_groups": [dict(vars(group)) for group in summary.flat_groups],
        "stop_reasons": summary.stop_reasons,
        "usage": asdict(spending_of(job)),
        "causes": [_cause(cause) for cause in causes_of(job.runs)],
        "runs": [_run(run) for run in job.runs],
    }


def spending_of(job: Job) -> Spending:
    """Return all that a job has spent, with the attempts that are running or were cut short."""
    parts = [Spending.of_runs(job.runs)]
    with suppress(StoreError):  # The rewards in memory are still worth reporting.
        parts += [spending_in(job.path, unfinished_only=True)] if job.path else []
    return Spending.of(parts)


def _print_cause(page: Page, cause: Cause) -> None:
    error, is_graded = cause.example, all(run.reward is not None for run in cause.runs)
    page.section()
    page.line(
        (
            f"{count(len(cause.runs), 'run')}: {one_line(error.type)}",
            "bold yellow" if is_graded else "bold red",
        ),
        f" in {error.phase} ({error.fault})" + _consequence(error, is_graded),
    )
    if message := one_line(error.message, 400):
        others = len(cause.messages) - 1
        page.line(message, (f" (and {count(others, 'other message')})" if others else "", "dim"), indent=2)
    slugs = list(dict.fromkeys(run.slug for run in cause.runs))
    more = f" and {count(len(slugs) - 2, 'more task')}" if len(slugs) > 2 else ""
    page.line(f"in {', '.join(one_line(slug, 60) for slug in slugs[:2])}{more}", indent=2)
    # A traceback through the host's own code says nothing about a lost process.
    if error.traceback and error.fault != "infrastructure":
        page.quote(users_frames(error.traceback)[-_TRACEBACK_LINES:], indent=2)
    if error.output.strip():
        page.line("The environment's last output:", indent=2)
        page.quote(_tail(error.output, _OUTPUT_LINES), indent=4)


def _consequence(error: RunError, is_graded: bool) -> str:
    if not is_graded:
        return ""
    return ", given 0" if error.after_agent else ", still graded"


def _tail(text: str, most: int) -> list[str]:
    return [line[:300].removesuffix("\r") for line in text.rstrip().rsplit("\n", most)[-most:]]


def _categories(summary: Summary) -> Iterator[tuple[str, Mapping[str, Mean]]]:
    for name in islice(summary.by_column, _MOST_COLUMNS):
        if len(summary.by_column[name]) <= _MOST_PARTS:
            yield name, summary.by_column[name]


def _breakdowns(summary: Summary) -> Iterator[list[list[str]]]:
    if len(summary.by_template) > 1:
        yield _table("template", summary.by_template)
    # A column with one value repeats the headline, and one with a value per task repeats the runs.
    telling = (
        (name, parts) for name, parts in _categories(summary) if 1 < len(parts) <= max(3, summary.tasks // 2)
    )
    for name, parts in islice(telling, _MOST_TABLES_OF_COLUMNS):
        yield _table(str(name), parts)
    if summary.by_subscore:
        yield _table("subscore", summary.by_subscore)


def _table(title: str, parts: Mapping[str, Mean]) -> list[list[str]]:
    rows = [[title, "mean", "graded", "errors", "errors as 0", "95% interval"]]
    for label in sorted(islice(parts, _MOST_ROWS), key=natural_order):
        part = parts[label]
        # One task's interval answers another question, and would look the surest in the table.
        interval = span(part.ci95 if part.tasks > 1 else None)
        counts = [str(part.graded), with_after_agent(part.errors, part.after_agent)]
        reward = marked(cell(part.reward), part.taken_over)
        rows.append([label or '""', reward, *counts, cell(part.reward_errors_as_zero), interval])
    if len(parts) > _MOST_ROWS:
        rows.append([f"and {len(parts) - _MOST_ROWS} more, none larger"])
    return rows


def _pass_table(summary: Summary) -> list[list[str]]:
    ks = list(summary.pass_rates)
    rows = [["pass@k", "rate", "tasks", "errors as 0"]]
    for k in [*ks[:-1][: _MOST_KS - 1], ks[-1]]:
        rate = summary.pass_rates[k]
        share = marked(figure(rate.rate), summary.taken_over)
        rows.append([f"pass@{k}", share, str(rate.tasks), figure(rate.rate_errors_as_zero)])
    return rows


def _notes(runs: Sequence[Run], summary: Summary) -> Iterator[str]:
    if flat := summary.flat_groups:
        levels = Counter(
            next((f"at {end}" for end in (0, 1) if abs(group.reward - end) < ROUNDING), "other")
            for group in flat
        )
        where = ", ".join(f"{number} {level}" for level, number in sorted(levels.items()))
        yield f"No RL signal in {len(flat)} of {count(summary.groups, 'group')} (equal rewards: {where})"
    if summary.after_agent:
        failed = count(summary.after_agent, "run")
        yield f"Failed after the agent, which may have caused that: {failed}, never ranked above a graded one"
    if summary.taken_over:
        helped = count(summary.taken_over, "run")
        yield f"* Taken over by a person: {helped}, counted here but left out of training data"
    if early := [(why, number) for why, number in summary.stop_reasons.items() if why != "done"]:
        reasons = ", ".join(f"{number} {one_line(why, 30)}" for why, number in early[:_MOST_ROWS])
        yield f"Stopped before finishing: {count(sum(number for _, number in early), 'run')} ({reasons})"
    if repeats := [len(run.failed_attempts) for run in runs if run.failed_attempts]:
        yield f"Retried: {count(len(repeats), 'run')}, after {count(sum(repeats), 'failed attempt')}"
    first_tries = [next(filter(_was_the_agents_try, run.failed_attempts), run) for run in runs]
    if again := sum(first is not run for first, run in zip(first_tries, runs, strict=True)):
        reward = figure(fmean(run.reward or 0 for run in first_tries))
        yield f"Given a second chance: {count(again, 'run')}; first tries score {reward} with errors as zero"
    if seconds := [sum(run.timings.values()) for run in runs if run.timings]:
        yield f"Rollout time: median {duration(median(seconds))}, longest {duration(max(seconds))}"


def _was_the_agents_try(attempt: Run) -> bool:
    """Whether a replaced attempt says something about the agent, as one that an outage ended does not."""
    return attempt.reward is not None or failed_after_agent(attempt)


def _spending_notes(job: Job) -> Iterator[str]:
    if not (spent := spending_of(job)):
        return
    cached = f" ({spent.cached_tokens:,} cached)" if spent.cached_tokens else ""
    calls = count(spent.llm_call_count, "model call")
    yield f"Tokens: {spent.prompt_tokens:,} in{cached}, {spent.completion_tokens:,} out, over {calls}"
    if spent.cost_usd is None:
        yield "Cost: unknown, since the model has no price"
        return
    line = f"Cost: {spent.cost}"
    if spent.unpriced_calls:
        line += f", since no price is known for {count(spent.unpriced_calls, 'call')}"
    failed = Spending.of(attempt.usage for run in job.runs for attempt in run.failed_attempts)
    yield line + (f"; {failed.cost} went on failed attempts" if failed.cost_usd else "")


def _parts(parts: Mapping[str, Mean]) -> dict[str, Any]:
    return {label: mean_as_data(parts[label]) for label in islice(parts, _MOST_PARTS)}


def _cause(cause: Cause) -> dict[str, Any]:
    example = {
        name: getattr(cause.example, name) for name in ("phase", "fault", "type", "message", "after_agent")
    }
    return {**example, "runs": len(cause.runs), "trace_id": cause.runs[0].trace_id}


def _run(run: Run) -> dict[str, Any]:
    return {
        "slug": run.slug,
        "trace_id": run.trace_id,
        "group_id": run.group_id,
        "reward": run.reward,
        "answer": _answer(run.trace.content),
        "stop_reason": run.trace.stop_reason,
        **run_marks(run),
        "error": run.error and _error(run.error),
        "teardown_error": run.teardown_error and _error(run.teardown_error),
    }


def run_marks(run: Run) -> dict[str, Any]:
    """Return `taken_over` and `usage`, which go beside a run's reward. Usage counts failed attempts."""
    spent = Spending.of_runs([run]) if run.usage or run.failed_attempts else None
    usage = {name: getattr(spent, name) for name in _USAGE_FIELDS} if spent else None
    return {"taken_over": run.taken_over, "usage": usage}


def _answer(content: object) -> object:
    if content is None or isinstance(content, str):
        return content
    try:
        return to_jsonable_python(content, fallback=repr, bytes_mode="base64", inf_nan_mode="null")
    except ValueError:  # Such as a list that holds itself. One answer must not cost the job's report.
        return ascii(content)


def _error(error: RunError) -> dict[str, Any]:
    return {name: getattr(error, name) for name in _ERROR_FIELDS}
