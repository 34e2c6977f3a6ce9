"""The `hud eval` command, which runs an agent on tasks as a stored job."""

import math
import os
import sys
import uuid
from dataclasses import replace

import click

from hud._command_errors import BadInput
from hud.eval.cli.commands.stored_job import budget_options, remember_command, run_and_report
from hud.eval.cli.inputs.agents import check_overrides, config_of_full, load_agent, parse_config
from hud.eval.cli.inputs.image_names import image_in, runtime_for
from hud.eval.cli.inputs.network import NetworkFlag, network_options, set_network
from hud.eval.cli.inputs.provider import choose_provider
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.inputs.rows import load_rows, rename_option, shuffle_options, shuffle_seed, trust_options
from hud.eval.cli.inputs.runtime_flag import RuntimeFlag, secret_option
from hud.eval.cli.render.progress import Progress
from hud.eval.cli.render.terminal import plain_errors, reserved_stdout, show_logs
from hud.eval.common.timeouts import DEFAULT_STEP_TIMEOUT
from hud.eval.job import Job, JobWork
from hud.eval.scheduling.scheduler import DEFAULT_MAX_CONCURRENT
from hud.eval.task_files import name_of
from hud.eval.task_files.headings import Renames
from hud.eval.taskset import Taskset

_COUNT = click.IntRange(min=1)
_SECONDS = click.FloatRange(min=0, max=10**9, min_open=True)
_REFUSED_FLAGS = {
    **dict.fromkeys(
        ["--gateway", "--remote", "--auto-respond"],
        "needs the original HUD SDK's hosted service, which this project lacks",
    ),
    "--dry-run": "is not provided; `hud task list` shows the tasks, and `hud check` tries them",
}


def _refuse(ctx: click.Context, option: click.Parameter, value: bool) -> None:
    if value:
        raise BadInput(f"{option.opts[0]} {_REFUSED_FLAGS[option.opts[0]]}")


def _check_name(ctx: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not name.strip():
        raise BadInput("--name can't be empty; leave it out to name the job after SOURCE")
    if name == "latest":
        raise BadInput("--name can't be `latest`, which always means the job that began last")
    return name


@click.command(
    "eval",
    cls=Command,
    params=[
        click.Option([flag], is_flag=True, hidden=True, expose_value=False, callback=_refuse)
        for flag in _REFUSED_FLAGS
    ],
)
@click.argument("source")
@click.argument("agent_spec", metavar="AGENT")
@click.option(
    "--name",
    metavar="NAME",
    callback=_check_name,
    help="The job's name, which other commands take in place of its id while no other job has it. "
    "Default: SOURCE's name, or for a file called env or tasks, its folder's.",
)
@click.option(
    "--group", "--group-size", default=1, type=_COUNT, metavar="N", help="Rollouts of each task. Default: 1."
)
@click.option(
    "--max-concurrent",
    default=DEFAULT_MAX_CONCURRENT,
    type=_COUNT,
    metavar="N",
    help=f"The most rollouts that run at once. Default: {DEFAULT_MAX_CONCURRENT}.",
)
@click.option(
    "--task-ids", metavar="A,B", help="Run only these slugs, templates or positions (from 0). Default: all."
)
@click.option("--limit", type=_COUNT, metavar="N", help="Run only the first N tasks. Default: all.")
@shuffle_options
@click.option(
    "--model",
    "-m",
    "models",
    multiple=True,
    metavar="MODEL",
    help="The agent's model; short for -c model=MODEL. Default: the agent's own.",
)
@click.option(
    "--max-steps",
    type=_COUNT,
    metavar="N",
    help="The most turns that a model gets; short for -c max_steps=N. Default: the agent's own.",
)
@click.option(
    "--config",
    "-c",
    "pairs",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set a field of the agent's config. VALUE is read as JSON, or else as text. Can be repeated.",
)
@click.option(
    "--runtime",
    default="local",
    metavar="RUNTIME",
    help="Where environments run: local (a process for each rollout), inline (this process), docker://IMAGE "
    "(a container for each), native[://IMAGE] (the same with no Docker), tcp://HOST:PORT or tls://HOST:PORT "
    "(a running server), ray[://HOST:PORT][+RUNTIME] (a cluster), or NAME[://ARGUMENT] (a provider that you "
    "have installed). Default: local.",
)
@secret_option
@click.option(
    "--env",
    "env_file",
    metavar="FILE",
    help="The environment to serve. Default: SOURCE, or the env.py beside it.",
)
@click.option("--encoding", metavar="NAME", help="A data file's encoding, such as cp1251. Default: Unicode.")
@rename_option
@trust_options
@network_options
@click.option(
    "--retries",
    default=0,
    type=click.IntRange(min=0),
    metavar="N",
    help="How many times to repeat a rollout after an infrastructure fault. Default: 0.",
)
@click.option(
    "--agent-timeout",
    type=_SECONDS,
    metavar="SECONDS",
    help="Stop the agent after this long, and grade what it has left. "
    "Default: the task's or the agent's own limit, if any.",
)
@click.option(
    "--grade-timeout",
    default=DEFAULT_STEP_TIMEOUT,
    type=_SECONDS,
    metavar="SECONDS",
    help=f"The time limit for grading a rollout. Default: {DEFAULT_STEP_TIMEOUT:g}.",
)
@click.option(
    "--timeout",
    type=_SECONDS,
    metavar="SECONDS",
    help="The time limit for a whole rollout, which is ungraded if it passes that. Default: none.",
)
@budget_options
@click.option("--keep-files", is_flag=True, help="Store what each agent changed, for `hud regrade`.")
@click.option("--video", is_flag=True, help="Record each rollout's desktop or page, for `hud view`.")
@click.option(
    "--keep-going",
    is_flag=True,
    help="Don't stop early when the first rollouts all fail in the same way, or the environment is edited.",
)
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
@click.option("--verbose", "-v", count=True, help="Show what the environments print.")
@click.option("--full", is_flag=True, hidden=True)
@click.option("--all", "--yes", "-y", is_flag=True, hidden=True, expose_value=False)
def command(
    source: str,
    agent_spec: str,
    name: str | None,
    group: int,
    max_concurrent: int,
    task_ids: str | None,
    limit: int | None,
    shuffle: bool,
    seed: int | None,
    models: tuple[str, ...],
    max_steps: int | None,
    pairs: tuple[str, ...],
    runtime: str,
    secrets: tuple[str, ...],
    env_file: str | None,
    encoding: str | None,
    rename: Renames,
    task_env: tuple[str, ...],
    task_allow: tuple[str, ...],
    network: NetworkFlag,
    grading_network: NetworkFlag,
    retries: int,
    agent_timeout: float | None,
    grade_timeout: float,
    timeout: float | None,
    budget: float | None,
    token_budget: int | None,
    keep_files: bool,
    video: bool,
    keep_going: bool,
    as_json: bool,
    verbose: int,
    full: bool,
) -> None:
    """Run an agent on every task of SOURCE, and print the rewards.

    SOURCE is a .py, .json, .jsonl, .csv, .tsv or .parquet file, a folder, a folder of Harbor's tasks, or
    docker://IMAGE.

    AGENT is a model agent (claude, openai, gemini, openai_compatible, or a model's name such as gpt-5), a
    harness (claude-code, codex, mini-swe-agent or command), FILE.py:NAME for your own, null, which does
    nothing, or oracle, which runs a Harbor task's own solution.

    The job is saved under HUD_JOBS_DIR (.hud/jobs), and `hud resume` can finish it. It has no budget unless
    you give one.

    Exit codes: 0 if every rollout was graded, 1 if some were not, 2 for bad input, 130 if interrupted.

    \b
    Examples:
      hud eval env.py null
      hud eval tasks.py claude --max-steps 50
      hud eval tasks.py claude --name baseline
      hud eval tasks.py openai_compatible -m Qwen/Qwen3-8B -c base_url=http://127.0.0.1:8000/v1
      hud eval tasks.jsonl agent.py:MyAgent --group 4 --json
      hud eval train.parquet claude --rename problem=question --shuffle --limit 100
      hud eval tasks.json agent.py:solve --runtime tcp://127.0.0.1:8765
    """
    if math.isnan(sum(filter(None, (agent_timeout, grade_timeout, timeout)))):
        raise BadInput("a time limit is a number of seconds, not nan")
    show_logs(verbose=verbose > 0)
    with plain_errors(), reserved_stdout() as stdout:
        shorthands: list[tuple[str, object]] = [("model", model) for model in models if model]
        if max_steps:
            shorthands.append(("max_steps", max_steps))
        given = parse_config(pairs, shorthands)
        flag = RuntimeFlag.parse(runtime, secrets)
        if flag.is_on_ray:
            flag = RuntimeFlag.parse(runtime, (*secrets, *filter(os.environ.get, task_env)))
        flag = replace(flag, runtime=runtime_for(source, flag.runtime))
        rows = load_rows(
            source,
            task_ids,
            limit,
            runtime=flag.runtime,
            env_file=env_file,
            encoding=encoding,
            rename=rename,
            seed=shuffle_seed(shuffle, seed),
            task_env=task_env,
            task_allow=task_allow,
        )
        set_network(rows.tasks, network, grading_network)
        with flag.checking():
            provider = flag.around(choose_provider(flag.runtime, source, env_file, rows))
        config = (config_of_full(agent_spec) if full else {}) | given
        agent = load_agent(agent_spec, config)
        check_overrides(agent, rows)
        if agent_timeout:
            for task in rows.tasks:
                task.agent_config = {**(task.agent_config or {}), "timeout_seconds": agent_timeout}

        taskset = Taskset(image_in(source) or name_of(source), rows.tasks)
        job = Job(uuid.uuid4().hex, name or taskset.name, group=group)
        JobWork(job).store_in(True)
        remember_command(job, agent_spec, config, flag.spec, flag.secrets)
        run_and_report(
            job,
            lambda on_run: taskset.run(
                agent,
                provider,
                job=job,
                max_concurrent=max_concurrent,
                rollout_timeout=timeout,
                grade_timeout=grade_timeout,
                retries=retries,
                budget=budget,
                token_budget=token_budget,
                stop_early=not keep_going,
                on_run=on_run,
                keep_files=keep_files,
                video=video,
            ),
            Progress(len(taskset) * group, sys.stderr if as_json else stdout),
            stdout,
            as_json=as_json,
        )
