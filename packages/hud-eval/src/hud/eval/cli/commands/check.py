"""The `hud check` command, which finds tasks that break, pay for nothing, or can be cheated or not solved."""

import json
import logging
import math
import sys

import click
from rich.console import Console
from rich.progress import Progress

from hud._command_errors import BadInput
from hud.agents.base import AgentFunction
from hud.eval.checking import validation
from hud.eval.checking.cheater import Cheater
from hud.eval.checking.checker import Checker
from hud.eval.checking.finding import Finding, Verdict
from hud.eval.cli.inputs.agents import check_overrides, load_agent, parse_config
from hud.eval.cli.inputs.network import NetworkFlag, network_options, set_network
from hud.eval.cli.inputs.provider import choose_provider
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.inputs.rows import load_rows, rename_option, shuffle_options, shuffle_seed, trust_options
from hud.eval.cli.inputs.running_server import is_server
from hud.eval.cli.render.findings import Findings
from hud.eval.cli.render.page import count
from hud.eval.cli.render.terminal import reserved_stdout, run_until_interrupted, show_logs
from hud.eval.kinds.rows import kind_of
from hud.eval.task_files import Rows
from hud.eval.task_files.headings import Renames

logger = logging.getLogger("hud.eval")

_COUNT = click.IntRange(min=1)
_REPEATS = 3


@click.command("check", cls=Command)
@click.argument("source", default=".")
@click.option("--task-ids", metavar="A,B", help="Only these slugs, templates or positions.")
@click.option("--limit", type=_COUNT, metavar="N", help="Only the first N tasks.")
@shuffle_options
@click.option("--max-reward", default=0.0, metavar="R", help="The most that doing nothing may earn (0).")
@click.option("--cheats", is_flag=True, help="Also try scripted cheats on each task.")
@click.option(
    "--agent",
    "agent_spec",
    metavar="AGENT",
    help="Also run a solution, which must get 1: FILE.py:NAME, a model, or `validation` for the rows' own.",
)
@click.option("--config", "-c", "pairs", multiple=True, metavar="KEY=VALUE", help="A setting of that agent.")
@click.option("--group", type=_COUNT, metavar="N", help="How many times to run it on each task (3).")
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
@trust_options
@network_options
@click.option("--max-concurrent", default=8, type=_COUNT, metavar="N", help="Rollouts at once (8).")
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
    cheats: bool,
    agent_spec: str | None,
    pairs: tuple[str, ...],
    group: int | None,
    runtime: str,
    env_file: str | None,
    encoding: str | None,
    rename: Renames,
    task_env: tuple[str, ...],
    task_allow: tuple[str, ...],
    network: NetworkFlag,
    grading_network: NetworkFlag,
    max_concurrent: int,
    timeout: float,
    as_json: bool,
    verbose: bool,
) -> None:
    """Find tasks that break, give reward for nothing, can be cheated, or can't be solved.

    Every task of SOURCE, by default this folder, is started and then graded with no answer. SOURCE may be
    docker://IMAGE, for the tasks that the image holds. A Harbor task's own solution is run too. No job is
    saved.
    Exit codes: 0 if every task is sound, 1 if some are not, 2 for bad input, 130 if interrupted.

    \b
    Examples:
      hud check
      hud check tasks.csv --json
      hud check --cheats --agent agent.py:solve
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
            task_env=task_env,
            task_allow=task_allow,
        )
        set_network(rows.tasks, network, grading_network)
        solutions = _solutions(agent_spec, pairs, rows)
        if (pairs and not agent_spec) or (group and not solutions):
            raise BadInput("--config and --group go with --agent")
        checker = Checker(
            choose_provider(runtime, source, env_file, rows),
            max_concurrent,
            timeout,
            max_reward,
            solutions,
            group or _REPEATS,
            Cheater(is_server(runtime), runtime.startswith(("docker://", "native://"))) if cheats else None,
            is_inline=runtime == "inline",
        )
        found: dict[str, Finding] = {}
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as progress:
            bar = progress.add_task("Checking", total=len(rows.tasks))

            def note(finding: Finding) -> None:
                found[finding.slug] = finding
                progress.advance(bar)

            is_interrupted = run_until_interrupted(checker.check(rows.tasks, note))
        verdicts: list[Verdict] = ["cheatable"] if cheats else []
        if solutions:
            verdicts += ["unsolvable", "flaky"]
        findings = Findings(
            [found[task.slug] for task in rows.tasks if task.slug in found],
            {task.slug: rows.places[task.slug] for task in rows.tasks},
            verdicts,
        )
        if as_json:
            print(json.dumps(findings.as_json(is_interrupted)), file=stdout)
        else:
            findings.print(stdout)
    sys.exit(130 if is_interrupted else int(any(finding.verdict != "ok" for finding in found.values())))


def _solutions(spec: str | None, pairs: tuple[str, ...], rows: Rows) -> dict[str, AgentFunction]:
    """Give the reference solution of each row that has one, by slug."""
    scripted = [task for task in rows.tasks if task.validation]
    if spec != "validation":
        if scripted:
            unused = count(len(scripted), "row")
            logger.warning("The validation of %s is unused. To run it, pass --agent validation.", unused)
        if spec is None:
            solved = [task.slug for task in rows.tasks if kind_of(task).has_solution(task)]
            return dict.fromkeys(solved, load_agent("oracle", {})) if solved else {}
        check_overrides(agent := load_agent(spec, parse_config(pairs)), rows)
        return dict.fromkeys((task.slug for task in rows.tasks), agent)
    if pairs or not scripted:
        raise BadInput("--agent validation has no config" if pairs else "no row has a validation")
    if len(scripted) < len(rows.tasks):
        logger.warning(
            "No solution is run for %s with no validation.", count(len(rows.tasks) - len(scripted), "row")
        )
    solutions = {}
    for task in scripted:
        try:
            solutions[task.slug] = validation.agent_of(task.validation or ())
        except ValueError as error:
            raise BadInput(f"{rows.places[task.slug]}: {error}") from None
    return solutions
