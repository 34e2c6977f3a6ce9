"""The `hud check` command, which finds tasks that break or give reward for nothing."""

import asyncio
import json
import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, TextIO

import click
from rich.console import Console
from rich.progress import Progress

from hud._command_errors import BadInput
from hud.agents.outcome import RunError
from hud.agents.run import Run
from hud.eval.cli.inputs.provider import choose_provider
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.inputs.rows import load_rows, rename_option, shuffle_options, shuffle_seed
from hud.eval.cli.render.listing import print_listing
from hud.eval.cli.render.page import Page, count
from hud.eval.cli.render.report import print_causes
from hud.eval.cli.render.terminal import reserved_stdout, run_until_interrupted, show_logs
from hud.eval.common.batch import batch
from hud.eval.common.timeouts import Timeouts
from hud.eval.providers.router import Router
from hud.eval.rollouts.attempt import Attempt
from hud.eval.rollouts.checks import check_row
from hud.eval.task_files.headings import Renames
from hud.protocol.task import Task

_COUNT = click.IntRange(min=1)


@dataclass(frozen=True)
class _Finding:
    """What one task did when it was graded with no answer."""

    slug: str
    place: str
    verdict: Literal["ok", "broken", "free_reward"]
    reward: float | None
    error: RunError | None


@click.command("check", cls=Command)
@click.argument("source", default=".")
@click.option("--task-ids", metavar="A,B", help="Only these slugs, templates or positions.")
@click.option("--limit", type=_COUNT, metavar="N", help="Only the first N tasks.")
@shuffle_options
@click.option("--max-reward", default=0.0, metavar="R", help="The most that doing nothing may earn (0).")
@click.option(
    "--runtime",
    default="local",
    help="local (a process per task), inline, docker://IMAGE, tcp://HOST:PORT, or an installed provider.",
)
@click.option(
    "--env", "env_file", metavar="FILE", help="What to serve, in place of the env.py beside SOURCE."
)
@click.option("--encoding", metavar="NAME", help="Of a data file that isn't Unicode, such as cp1251.")
@rename_option
@click.option("--max-concurrent", default=8, type=_COUNT, metavar="N", help="Tasks at once (8).")
@click.option(
    "--timeout",
    default=600.0,
    type=click.FloatRange(min=0, max=10**9, min_open=True),
    metavar="S",
    help="For a task's setup, and again for its grader (600).",
)
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
@click.option("--verbose", "-v", is_flag=True, help="Show what the environments print.")
def command(
    source: str,
    task_ids: str | None,
    limit: int | None,
    shuffle: bool,
    seed: int | None,
    max_reward: float,
    runtime: str,
    env_file: str | None,
    encoding: str | None,
    rename: Renames,
    max_concurrent: int,
    timeout: float,
    as_json: bool,
    verbose: bool,
) -> None:
    """Find tasks that break, or that give reward for nothing.

    Every task of SOURCE, by default this folder, is started and then graded with no answer. SOURCE may be
    docker://IMAGE, for the tasks that the image holds. No job is saved.
    Exit codes: 0 if every task is sound, 1 if some are not, 2 for bad input, 130 if interrupted.

    \b
    Examples:
      hud check
      hud check tasks.csv --json
      hud check env.py --task-ids add --max-reward 0.1
      hud check docker://my-env
    """
    if math.isnan(max_reward + timeout):
        raise BadInput("--max-reward and --timeout take numbers, not nan")
    show_logs(verbose=verbose)
    with reserved_stdout() as stdout:
        rows = load_rows(
            source,
            task_ids,
            limit,
            runtime=runtime,
            env_file=env_file,
            encoding=encoding,
            rename=rename,
            seed=shuffle_seed(shuffle, seed),
        )
        provider = choose_provider(runtime, source, env_file, rows)
        found: dict[str, _Finding] = {}
        failed: dict[str, Run] = {}
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as progress:
            bar = progress.add_task("Checking", total=len(rows.tasks))

            def judge(run: Run) -> None:
                found[run.slug] = _judge(run, rows.places[run.slug], max_reward)
                if run.error or run.teardown_error:
                    failed[run.slug] = run
                progress.advance(bar)

            is_interrupted = run_until_interrupted(
                _play_idle(rows.tasks, provider, max_concurrent, timeout, judge)
            )
        findings = [found[task.slug] for task in rows.tasks if task.slug in found]
        if as_json:
            print(json.dumps(_as_json(findings, len(rows.tasks), is_interrupted)), file=stdout)
        else:
            runs = [failed[finding.slug] for finding in findings if finding.error]
            _print_findings(findings, runs, len(rows.tasks), stdout)
    sys.exit(130 if is_interrupted else int(any(finding.verdict != "ok" for finding in findings)))


async def _play_idle(
    tasks: Sequence[Task], provider: Router, width: int, timeout: float, on_run: Callable[[Run], None]
) -> None:
    """Run each task with an idle agent. A job won't do, since it stops when its rollouts all fail alike."""
    waiting = iter(tasks)

    async def idle(run: Run) -> None:
        pass

    async def work() -> None:
        for task in waiting:
            # Not by `rollout`, which is a batch of its own and would build each row's image again.
            check_row(task, idle)
            attempt = Attempt(task, Timeouts(None, timeout, timeout), None, None)
            await asyncio.create_task(attempt.play(idle, provider))
            on_run(attempt.run)

    async with batch(provider.open_batch(None)), asyncio.TaskGroup() as workers:
        for _ in range(min(width, len(tasks))):
            workers.create_task(work())


def _judge(run: Run, place: str, max_reward: float) -> _Finding:
    error = run.error or run.teardown_error
    if run.reward is not None and run.reward > max_reward:
        return _Finding(run.slug, place, "free_reward", run.reward, error)
    return _Finding(run.slug, place, "broken" if error else "ok", run.reward, error)


def _as_json(findings: Sequence[_Finding], total: int, is_interrupted: bool) -> dict[str, Any]:
    counts = Counter(finding.verdict for finding in findings)
    return {
        "status": "interrupted" if is_interrupted else "completed",
        "total": total,
        "ok": counts["ok"],
        "broken": counts["broken"],
        "free_reward": counts["free_reward"],
        "tasks": [asdict(finding) for finding in findings],
    }


def _print_findings(findings: Sequence[_Finding], failed: Sequence[Run], total: int, file: TextIO) -> None:
    if faulty := [finding for finding in findings if finding.verdict != "ok"]:
        print_listing(
            ["Task", "Where", "Problem"], [(it.slug, it.place, _problem(it)) for it in faulty], file
        )
        print(file=file)
    page = Page(file)
    print_causes(page, failed)
    if any(it.error and it.error.phase == "grade" and "NoneType" in it.error.message for it in faulty):
        page.section()
        page.line("An agent that gives no answer leaves None, which a grader must accept.")
    counts = Counter(finding.verdict for finding in findings)
    page.section()
    page.line(
        f"{count(total, 'task')}: {counts['ok']} ok, {counts['broken']} broken, "
        f"{counts['free_reward']} with reward for nothing",
        f", {total - len(findings)} not checked" if len(findings) < total else "",
    )


def _problem(finding: _Finding) -> str:
    problems = [f"gives {finding.reward:g} for doing nothing"] if finding.verdict == "free_reward" else []
    if error := finding.error:
        problems.append(f"breaks in {error.phase}: {error.type}: {error.message[:200]}")
    return "; ".join(problems)
