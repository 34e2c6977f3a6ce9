"""`hud task list`, `hud task start` and `hud task grade`."""

import json
import logging
import sys
from collections.abc import Callable, Coroutine
from typing import IO, Any, TypeVar

import click

from hud._command_errors import BadInput, Failed, printable
from hud.agents.prompt import TextContent, messages_of
from hud.eval.cli.commands.task import steps as task_steps
from hud.eval.cli.commands.task.choice import Choice
from hud.eval.cli.commands.task.steps import Frame
from hud.eval.cli.inputs.image_names import image_in
from hud.eval.cli.inputs.provider import check_listed, installed_names
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.inputs.rows import load_rows, rename_option
from hud.eval.cli.inputs.running_server import server_at, signatures_at
from hud.eval.cli.inputs.runtime_flag import scheme_of
from hud.eval.cli.render.listing import print_listing
from hud.eval.cli.render.terminal import reserved_stdout, run_until_interrupted, show_logs
from hud.eval.task_files.headings import Renames
from hud.eval.task_files.json_rows import parse_json
from hud.protocol.errors import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    EnvironmentFailedError,
    Failure,
    HudProtocolError,
)
from hud.protocol.grade import Grade, InvalidScoreError

logger = logging.getLogger("hud.eval")

F = TypeVar("F", bound=Callable[..., Any])

_MOST_SLUGS = 5


def _check_runtime(ctx: click.Context, option: click.Parameter, runtime: str) -> str:
    if runtime != "local" and not image_in(runtime) and scheme_of(runtime) not in installed_names():
        known = " or ".join(["local", "docker://IMAGE", *installed_names()])
        raise BadInput(f"--runtime is {known}, not {runtime!r}; a running server is --url")
    return runtime


def _common_options(function: F) -> F:
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Write JSON to stdout, and nothing else."),
        rename_option,
        click.option("--encoding", metavar="NAME", help="Of a data file that isn't Unicode, such as cp1251."),
        click.option("--env", "env_file", metavar="FILE", help="In place of the env.py beside the source."),
        click.option("--url", "-u", metavar="tcp://HOST:PORT", help="A running server; see also HUD_TOKEN."),
        click.option(
            "--runtime",
            default="local",
            metavar="docker://IMAGE",
            callback=_check_runtime,
            help="What serves the tasks: an image, or an installed provider.",
        ),
        click.option(
            "--source",
            "-s",
            metavar="PATH",
            help="A task file, a folder (by default this one) or docker://IMAGE.",
        ),
    ):
        function = option(function)
    return function


def _parse_args(ctx: click.Context, option: click.Parameter, text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        args = parse_json(text)
    except ValueError:
        args = None
    if not isinstance(args, dict):
        raise BadInput(f"""--args takes a JSON object, such as '{{"a": 1}}', not {text[:80]!r}""")
    return args


_args_option = click.option(
    "--args", "-a", metavar="JSON", callback=_parse_args, help="The arguments, when TASK is a template."
)


@click.group("task")
@click.option("--json", "as_json", is_flag=True, help="Write JSON to stdout, and nothing else.")
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """List tasks, or start and grade one by hand.

    \b
    Examples:
      hud task list
      hud task start add --args '{"a": 1}' --url tcp://127.0.0.1:8765
      hud task grade add --answer 2 --url tcp://127.0.0.1:8765
    """
    show_logs(verbose=False)
    ctx.default_map = {name: {"as_json": as_json} for name in ("list", "start", "grade")}


@command.command("list", cls=Command)
@click.argument("named", metavar="[SOURCE]", required=False)
@_common_options
@click.option("--quiet", "-q", is_flag=True, help="Only the slugs, one to a line.")
def list_tasks(
    named: str | None,
    source: str | None,
    url: str | None,
    runtime: str,
    env_file: str | None,
    encoding: str | None,
    rename: Renames,
    as_json: bool,
    quiet: bool,
) -> None:
    """List a source's tasks: slug, template and arguments.

    With --url alone, list the server's templates and the schemas of their arguments. For
    docker://IMAGE, list the image's templates, and the tasks of each that it holds.

    \b
    Examples:
      hud task list
      hud task list --source tasks.csv --json
      hud task list --url tcp://127.0.0.1:8765
      hud task list docker://my-env
    """
    if named and source:
        raise BadInput("give SOURCE or --source, not both")
    source = named or source
    with reserved_stdout() as stdout:
        entries: list[dict[str, Any]]
        if image := image_in(source or runtime):
            entries = _templates_of_image(image)
            headings, lines = ["Template", "Arguments", "Tasks", "Description"], list(map(_as_line, entries))
        elif url and not source:
            signatures = signatures_at(server_at(url))
            entries = [{"id": it.id, "args": it.schema} for it in signatures]
            headings, lines = (
                ["Template", "Arguments"],
                [[it.id, ", ".join(it.arguments)] for it in signatures],
            )
        else:
            runtime = server_at(url).url if url else runtime
            rows = load_rows(
                source or ".",
                None,
                None,
                runtime=runtime,
                env_file=env_file,
                encoding=encoding,
                rename=rename,
            )
            check_listed(runtime, source or ".", env_file, rows)
            entries = [{"slug": task.slug, "id": task.id, "args": task.args} for task in rows.tasks]
            headings = ["Slug", "Template", "Arguments"]
            lines = [[task.slug, task.id, json.dumps(task.args, ensure_ascii=False)] for task in rows.tasks]
        if as_json:
            print(json.dumps(entries, indent=2), file=stdout)
        elif quiet:
            stdout.writelines(f"{printable(line[0])}\n" for line in lines)
        else:
            print_listing(headings, lines, stdout)


def _templates_of_image(image: str) -> list[dict[str, Any]]:
    from hud.eval.cli.inputs import images

    tasks = images.rows_of_image(image).tasks
    return [
        {
            **template.model_dump(),
            "tasks": [{"slug": task.slug, "args": task.args} for task in tasks if task.id == template.id],
        }
        for template in images.described(image, True).templates
    ]


def _as_line(template: dict[str, Any]) -> list[str]:
    slugs = [task["slug"] for task in template["tasks"]]
    shown = slugs[:_MOST_SLUGS]
    if len(slugs) > _MOST_SLUGS:
        shown.append(f"and {len(slugs) - _MOST_SLUGS} more")
    arguments = (template["args"] or {}).get("properties") or ()
    return [template["id"], ", ".join(arguments), ", ".join(shown), template["description"] or ""]


@command.command("start", cls=Command)
@click.argument("name", metavar="TASK")
@_args_option
@_common_options
def start(as_json: bool, **options: Any) -> None:
    """Start a task, and print its prompt.

    TASK is a slug, a position or a template. With --url, the task stays on that server until it is graded.
    Otherwise it is started in a fresh process or container, which ends with this command.

    \b
    Examples:
      hud task start add-e4ad4daa
      hud task start add --args '{"a": 1}' --url tcp://127.0.0.1:8765
      hud task start 0 --source tasks.csv --json
      hud task start add --args '{"a": 1}' --source docker://my-env
    """
    with reserved_stdout() as stdout:
        choice = _choose(options)
        task, provider = choice.resolve()
        if choice.server:
            started = _run(task_steps.start_on(choice.server, task))
        else:
            started = _run(task_steps.start_fresh(provider, task))
        print(json.dumps(started, indent=2) if as_json else _as_text(started.get("prompt")), file=stdout)


@command.command("grade", cls=Command)
@click.argument("name", metavar="TASK")
@click.option("--answer", help="The answer. By default it is empty.")
@click.option("--answer-file", type=click.File("rb"), metavar="FILE", help="Holds the answer; - is stdin.")
@click.option("--session", metavar="ID", help="From `start --json`, if that ran on another machine.")
@_args_option
@_common_options
def grade(
    answer: str | None, answer_file: IO[bytes] | None, session: str | None, as_json: bool, **options: Any
) -> None:
    """Grade an answer, and print the reward.

    With --url, this grades the task that `hud task start` left on that server. Otherwise the task is started
    anew, in a fresh process or container, and its verifier runs too.
    Exit codes: 0 if it was graded, 1 if it was not, 2 for bad input.

    \b
    Examples:
      hud task grade add-e4ad4daa --answer 2
      hud task grade add --answer-file answer.txt --url tcp://127.0.0.1:8765
      echo -n 2 | hud task grade 0 --answer-file - --json
    """
    text = _read_answer(answer, answer_file)
    with reserved_stdout() as stdout:
        frame = _run(_grading(_choose(options), session, text))
        try:
            result = Grade.from_dict(frame)
        except InvalidScoreError as error:
            raise Failed(str(error)) from None
        if result.is_error:
            raise Failed(f"the grader reported an error: {result.content or 'it gave no reason'}")
        print(json.dumps(frame, indent=2) if as_json else result.reward, file=stdout)


def _choose(options: dict[str, Any]) -> Choice:
    choice = Choice(**options)
    if choice.skips_verifier:
        logger.warning(
            "With --url or --args its verifier does not run, so the grade is not the final reward."
        )
    return choice


def _grading(choice: Choice, session: str | None, answer: str) -> Coroutine[Any, Any, Frame]:
    if not choice.server:
        if session:
            raise BadInput("--session needs --url, the server that has the session")
        task, provider = choice.resolve()
        logger.warning("Without --url, %s is started anew and graded at once.", task.slug)
        grading = task_steps.grade_and_verify if task.verifier else task_steps.grade_fresh
        return grading(provider, task, answer)
    if session := session or task_steps.find_session(choice.server, choice.means):
        return task_steps.grade_session(choice.server, session, answer)
    return task_steps.grade_unnoted(choice.server, choice.task, answer)


def _read_answer(answer: str | None, file: IO[bytes] | None) -> str:
    if file is None:
        return answer or ""
    if answer is not None:
        raise BadInput("give --answer or --answer-file, not both")
    data = file.read()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise BadInput("--answer-file is not UTF-8 text") from None


def _run(step: Coroutine[Any, Any, Frame]) -> Frame:
    frames: list[Frame] = []

    async def keep() -> None:
        frames.append(await step)

    try:
        run_until_interrupted(keep())
    except (OSError, RuntimeError, ValueError) as error:
        if isinstance(error, HudProtocolError) and error.code in (INVALID_PARAMS, INVALID_REQUEST):
            raise BadInput(error.message) from None
        failure = Failure.of(error)
        # Only the environment's own traceback is of use to its author.
        is_remote = isinstance(error, HudProtocolError | EnvironmentFailedError)
        output = error.output.strip() if isinstance(error, EnvironmentFailedError) else ""
        detail = (failure.traceback or output) if is_remote else output
        raise Failed(f"{failure}\n{detail}".rstrip()) from None
    if not frames:
        sys.exit(130)
    return frames[0]


def _as_text(prompt: Any) -> str:
    if isinstance(prompt, str):
        return printable(prompt)
    turns = (
        f"{it.role}: {it.content.text if isinstance(it.content, TextContent) else f'[{it.content.type}]'}"
        for it in messages_of(prompt)
    )
    return printable("\n\n".join(turns))
