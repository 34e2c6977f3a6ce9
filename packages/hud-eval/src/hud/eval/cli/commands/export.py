"""The `hud export` command, which writes a job's rollouts as JSON Lines, CSV, training data or ATIF."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TextIO

import click

from hud._command_errors import BadInput, printable
from hud.agents.run import Run
from hud.eval.analysis.ranking import Failed
from hud.eval.analysis.spending import Spending
from hud.eval.analysis.summary import subscores_by_path
from hud.eval.cli.commands.export_atif import write_trajectories
from hud.eval.cli.commands.export_training import TrainingExport
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.render.report import run_marks
from hud.eval.cli.render.terminal import plain_errors
from hud.eval.store.database import FILE
from hud.eval.store.location import find_job
from hud.eval.store.reader import Overview, Reader, reading
from hud.eval.store.values import as_json_text

_FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_ERROR_FIELDS = ("phase", "fault", "type", "message")
_USAGE_FIELDS = tuple(field.name for field in fields(Spending))
_HEADER = (
    *("job_id", "trace_id", "group_id", "slug", "task_id", "reward", "answer", "stop_reason", "seconds"),
    "failed_attempts",
    *(f"error.{name}" for name in _ERROR_FIELDS),
    "taken_over",
    *(f"usage.{name}" for name in _USAGE_FIELDS),
)
# Excel spills a longer cell into the rows below.
_LONGEST_CELL = 32_000
# What a spreadsheet would run as a formula, or rewrite as a number, a date or a time.
_NOT_LEFT_ALONE = re.compile(r"\s*[=+\-@'\uff1d\uff0b\uff0d\uff20]|[\t\n]|\s*[$(]?\.?\d[\d\s.,:/%)eE+\-]*\Z")
_READS_BACK = re.compile(r"(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?")


@click.command("export", cls=Command)
@click.argument("name", metavar="JOB")
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    help="A file in place of stdout, whose suffix gives the format. For atif, a folder.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "csv", "chat", "tokens", "atif"], case_sensitive=False),
    help="(jsonl)",
)
@click.option("--no-steps", is_flag=True, help="Leave the steps out of JSON Lines.")
@click.option("--min-reward", type=float, metavar="R", help="In chat, only the runs that earned this much.")
@click.option("--normalize", is_flag=True, help="In tokens, divide advantages by the group's deviation.")
@click.option(
    "--include-taken-over", is_flag=True, help="In chat and tokens, keep runs that a person took over."
)
@click.option(
    "--failed",
    type=click.Choice(["lowest", "drop"]),
    help="In tokens, rank a run that failed after the agent lowest in its group, or leave it out (lowest).",
)
def command(
    name: str,
    output: str | None,
    form: str | None,
    no_steps: bool,
    min_reward: float | None,
    normalize: bool,
    include_taken_over: bool,
    failed: Failed | None,
) -> None:
    """Write a job's rollouts, for a program, a spreadsheet or a trainer.

    JOB is an id, a name, a folder or `latest`. An ungraded rollout's reward is null or empty, never 0. The
    formats for training leave it out, but for one in tokens that failed after the agent.

    \b
    Formats:
      jsonl   all of each rollout, one to a line
      csv     the outcome of each
      chat    transcripts for fine-tuning, as JSON Lines
      tokens  token ids with a loss mask, the reward and its advantage, as JSON Lines
      atif    a trajectory in Harbor's format for each, as files in a folder

    \b
    Examples:
      hud export latest > rollouts.jsonl
      hud export latest --no-steps | jq .reward
      hud export 3f9c2a1b -o results.csv
      hud export latest --format chat --min-reward 1 -o good.jsonl
      hud export latest --format tokens -o samples.jsonl
      hud export latest --format atif -o trajectories
    """
    form = form or (_FORMATS.get(Path(output).suffix.lower()) if output and output != "-" else "jsonl")
    if form is None:
        raise BadInput(f"{output} ends in neither .jsonl nor .csv, so say which it is with --format")
    for flag, is_given, forms in (
        ("--no-steps", no_steps, ("jsonl", "csv")),
        ("--min-reward", min_reward is not None, ("chat",)),
        ("--normalize", normalize, ("tokens",)),
        ("--failed", failed, ("tokens",)),
        ("--include-taken-over", include_taken_over, ("chat", "tokens")),
    ):
        if is_given and form not in forms:
            raise BadInput(f"{flag} goes with --format {' or '.join(forms)}, not {form}")
    if math.isnan(min_reward or 0):
        raise BadInput("--min-reward takes a number, not nan")
    if form == "atif":
        if not output or output == "-":
            raise BadInput("--format atif writes a file for each rollout, so name a folder with -o")
        with plain_errors(), reading(find_job(name)) as reader:
            click.echo(write_trajectories(reader, output), err=True)
            _note_missing(reader.overview())
        return
    training = TrainingExport(include_taken_over)
    with plain_errors(), reading(folder := find_job(name)) as reader, _opened(output, form, folder) as file:
        if form == "csv":
            _write_csv(reader, file)
        elif form == "chat":
            _write_lines(training.chat(reader.runs(), min_reward), file)
        elif form == "tokens":
            _write_lines(training.tokens(reader.runs(), normalize, failed or "lowest"), file)
        else:
            _write_lines(
                (reader.record(run, steps=not no_steps) | run_marks(run) for run in reader.runs()), file
            )
        job = reader.overview()
    _note_missing(job)
    if form in ("chat", "tokens"):
        click.echo(training.account("transcript" if form == "chat" else "sample"), err=True)
        sys.exit(0 if training.lines else 1)  # A script must not go on to train on nothing.


def _note_missing(job: Overview) -> None:
    if job.ended < job.planned:
        click.echo(
            f"The job is {job.status}: {job.ended} of its {job.planned} rollouts have ended.", err=True
        )


@contextmanager
def _opened(output: str | None, form: str, folder: Path) -> Iterator[TextIO]:
    if output in (None, "-"):
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as stdout:
            yield stdout
        return
    path = Path(output or "").expanduser()
    if path.resolve().parent == folder and path.resolve().name.startswith(FILE):
        raise BadInput(f"{output} is the job itself")
    try:
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as existing:
                if b"job_id" not in existing.read(16):
                    raise BadInput(
                        f"{output} exists, and is not an earlier export; remove it, or name another"
                    )
        # Without the mark, Excel takes UTF-8 for a local code page.
        with path.open("w", encoding="utf-8-sig" if form == "csv" else "utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise BadInput(f"can't write {output}: {error.strerror}") from None


def _write_lines(records: Iterable[object], file: TextIO) -> None:
    for record in records:
        print(as_json_text(record), file=file)


def _write_csv(reader: Reader, file: TextIO) -> None:
    # In two passes, so that no job is too large.
    extras = dict.fromkeys(name for run in reader.runs() for name in _extras(run))
    writer = csv.writer(file)
    writer.writerow(map(_cell, (*_HEADER, *extras, "error.after_agent")))
    for run in reader.runs():
        own, usage = _extras(run), run_marks(run)["usage"] or {}
        values = (
            *(run.slug, run.task_id, run.reward, run.trace.content, run.trace.stop_reason),
            round(sum(run.timings.values()), 3),
            len(run.failed_attempts),
            *(run.error and getattr(run.error, name) for name in _ERROR_FIELDS),
            int(run.taken_over),
            *map(usage.get, _USAGE_FIELDS),
            *map(own.get, extras),
            run.error and int(run.error.after_agent),  # Last, so that the columns of 0.1.0 keep their places.
        )
        writer.writerow([run.job_id, _cell(run.trace_id), run.group_id, *map(_cell, values)])


def _extras(run: Run) -> dict[str, Any]:
    subscores = subscores_by_path(run.evaluation.get("subscores"))
    return {
        **{f"args.{name}": value for name, value in run.args.items()},
        **{f"columns.{name}": value for name, value in run.columns.items()},
        **{f"subscores.{name}": value for name, value in subscores.items()},
    }


def _cell(value: object) -> object:
    if isinstance(value, int | float | None):
        return value
    text = printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr))
    if len(text) > _LONGEST_CELL:
        text = f"{text[:_LONGEST_CELL]}[… {len(text) - _LONGEST_CELL} characters cut]"
    return f"'{text}" if _NOT_LEFT_ALONE.match(text) and not _READS_BACK.fullmatch(text) else text
