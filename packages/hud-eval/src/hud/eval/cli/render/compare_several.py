"""More than two jobs in one table, each compared with the first."""

import json
from collections.abc import Sequence
from string import ascii_uppercase
from typing import TextIO

from hud.eval.analysis.comparison import Difference, on_shared_tasks
from hud.eval.analysis.summary import Mean
from hud.eval.cli.render.compare import ComparedJob, Pair, pair_as_json, print_findings, signed
from hud.eval.cli.render.page import Page, cell, count, marked, one_line, span
from hud.eval.job import Job

_LABELS = ("", "job", "name", "agent", "model")
_MEANS = ("mean", "95% interval", "graded", "errors", "errors as 0", "failed after agent")
_DIFFERENCES = ("difference from A", "its 95% interval", "paired tasks")


def show_comparisons(jobs: Sequence[Job], file: TextIO, as_json: bool) -> None:
    """Print the jobs' means on the tasks that all have, and compare each later job with the first."""
    compared = [ComparedJob.of(job) for job in jobs]
    pairs = [Pair.of(compared[0], later) for later in compared[1:]]
    means = on_shared_tasks([job.runs for job in jobs])
    if as_json:
        report = {
            "shared_tasks": means[0].tasks,
            "jobs": [job.as_json(mean) for job, mean in zip(compared, means, strict=True)],
            "comparisons": [pair_as_json(pair) for pair in pairs],
            "intervals_corrected": False,
        }
        print(json.dumps(report, allow_nan=False), file=file)
    else:
        _print(Page(file), compared, means, pairs)


def _print(page: Page, jobs: Sequence[ComparedJob], means: Sequence[Mean], pairs: Sequence[Pair]) -> None:
    differences = [None, *(pair.comparison.difference for pair in pairs)]
    rows = [[*_LABELS, *_MEANS, "cost", *_DIFFERENCES]]
    for index, (it, mean, difference) in enumerate(zip(jobs, means, differences, strict=True)):
        labels = [_letter(index), it.job.id[:8], it.job.name, it.agent or "-", it.model or "-"]
        cost = it.spent.cost if it.spent else "-"
        rows.append([*labels, *_mean_cells(mean), cost, *_difference_cells(difference)])
    page.wide_table(rows, labels=len(_LABELS))

    page.section()
    _print_scope(page, jobs, means[0].tasks)
    for index, pair in enumerate(pairs, 1):
        letter = _letter(index)
        page.section()
        names = [one_line(side.job.name, 40) for side in (pair.b, pair.a)]
        page.line((f"{letter} ({names[0]}) against A ({names[1]})", "bold"))
        if pair.comparison.a.tasks:
            print_findings(page, pair, letter)
        else:
            page.line((f"A and {letter} have no task in common. Tasks are paired by slug.", "yellow"))
    page.section()
    page.line(
        f"The intervals are not corrected for making {len(pairs)} comparisons. "
        "The more there are, the likelier it is that one looks clear by chance."
    )


def _print_scope(page: Page, jobs: Sequence[ComparedJob], shared: int) -> None:
    """Say which tasks the table's figures are over."""
    if not shared:
        page.line(("No task is in every job, so there are no means that compare.", "yellow"))
        page.line(
            "Each difference is over the tasks that its two jobs graded. `hud jobs JOB` has a job's mean."
        )
        return
    alone = ", and their intervals are for that task alone" if shared == 1 else ""
    page.line(f"Means and counts are over the {count(shared, 'task')} that every job has{alone}.")
    totals = [len({run.slug for run in it.job.runs}) for it in jobs]
    if left_out := [
        f"{total - shared} of {total} in {_letter(index)}"
        for index, total in enumerate(totals)
        if total > shared
    ]:
        page.line((f"The jobs have different tasks. The means leave out {', '.join(left_out)}.", "yellow"))
        page.line(
            "Each difference is over all the tasks that its two jobs graded, and a cost is the whole job's."
        )


def _mean_cells(mean: Mean) -> list[str]:
    if not mean.tasks:
        return ["-"] * len(_MEANS)
    return [
        marked(cell(mean.reward), mean.taken_over),
        span(mean.ci95),
        str(mean.graded),
        str(mean.errors),
        cell(mean.reward_errors_as_zero),
        str(mean.after_agent),
    ]


def _difference_cells(difference: Difference | None) -> list[str]:
    if difference is None:
        return ["-"] * len(_DIFFERENCES)
    interval = " to ".join(map(signed, difference.ci95)) if difference.ci95 else "-"
    return [marked(signed(difference.mean), difference.taken_over), interval, str(difference.tasks)]


def _letter(index: int) -> str:
    """Return A to Z, and then AA, AB and so on."""
    before, last = divmod(index, len(ascii_uppercase))
    return (_letter(before - 1) if before else "") + ascii_uppercase[last]
