"""The `hud trace` command, which shows one rollout step by step."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import click

from hud._command_errors import BadInput, printable
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.render.page import count
from hud.eval.cli.render.report import run_marks
from hud.eval.cli.render.terminal import plain_errors
from hud.eval.cli.render.trace_steps import describe_steps, spending_in
from hud.eval.cli.render.trace_values import Part, Value, indented, render
from hud.eval.store import StoreError
from hud.eval.store.location import find_job, jobs_folder, list_jobs
from hud.eval.store.reader import Reader, StoredRun, reading
from hud.eval.store.values import as_json_text
from hud.protocol.kept_files import files_in

_MOST_CHOICES = 20
_STATES = {"running": "still running", "abandoned": "cut short", "retried": "a failed attempt"}


@click.command("trace", cls=Command)
@click.argument("name", metavar="TRACE")
@click.option(
    "--job",
    metavar="JOB",
    help="Look only in this job: an id or the start of one, a name, a folder or `latest`. "
    "Default: every job under HUD_JOBS_DIR (.hud/jobs), newest first.",
)
@click.option(
    "--full",
    is_flag=True,
    help="Show long text whole, and add token ids, tools' schemas and raw replies, which are left out.",
)
@click.option(
    "--save-files",
    type=Path,
    metavar="FOLDER",
    help="Write the logs and artifacts that the rollout kept into a new folder, and show no steps.",
)
@click.option("--json", "as_json", is_flag=True, help="Write the whole rollout as one JSON object.")
def command(name: str, job: str | None, full: bool, save_files: Path | None, as_json: bool) -> None:
    """Show one rollout, step by step. It may still be running.

    TRACE is a trace id, the start of one, or the slug of a task that has one rollout. The newest job that
    has it is used. `hud jobs JOB --tasks` lists a job's slugs and trace ids.

    Text that has several lines, such as a diff or a test's output, is shown as an indented block, with
    control characters escaped. Of a text over 2,000 characters only the start and the end are shown, and of
    a grade or other value only the first 200 fields. A note marks each cut, and --full shows everything.

    \b
    Examples:
      hud trace 9b1f04c2
      hud trace add-e4ad4daa --job latest --full
      hud trace 9b1f04c2 --job baseline --full | less
      hud trace 9b1f04c2 --save-files logs
      hud trace 9b1f04c2 --json
    """
    with plain_errors():
        record = _find(name, job)
    if save_files:
        _save_files(record, save_files)
        return
    if as_json:
        click.echo(as_json_text(record))
        return
    for title, parts in _sections(record, full):
        click.secho(" ".join(printable(title).splitlines()), bold=True)
        for part in parts:
            click.echo(indented(render(part, full=full)))


def _save_files(record: dict[str, Any], folder: Path) -> None:
    files = files_in(step.get("extra") or {} for step in record["steps"] if step.get("source") == "system")
    if not files:
        raise BadInput(f"the run of {record['slug']} has kept no files")
    try:
        folder.mkdir(parents=True)
        for name, data in files.items():
            # A task chose the name.
            path = folder.joinpath(*(part for part in PurePosixPath(name).parts if part.strip("./")))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except OSError as error:
        raise BadInput(f"{error.filename} can't be made: {error.strerror}") from None
    click.echo(f"Wrote {count(len(files), 'file')} to {folder}.")


def _find(name: str, job: str | None) -> dict[str, Any]:
    if not name:
        raise BadInput("TRACE is a trace id or a slug, and can't be empty")
    problems = []
    for folder in [find_job(job)] if job else [it.folder for it in list_jobs()]:
        try:
            with reading(folder) as reader:
                if run := _choose(reader, name):
                    return reader.record(run, steps=True) | run_marks(run)
        except StoreError as error:
            if job:
                raise
            problems.append(str(error))
    where = f"the job {job}" if job else f"any job in {jobs_folder()}"
    raise BadInput(
        "\n".join([f"no trace or slug {name!r} in {where}; `hud jobs JOB --tasks` lists them", *problems])
    )


def _choose(reader: Reader, name: str) -> StoredRun | None:
    runs = list(reader.attempts(name))
    runs = [run for run in runs if run.slug == name] or runs
    runs = [run for run in runs if run.state in ("final", "running")] or runs
    if len(runs) > 1:
        choices = [
            f"  {run.trace_id}  {_verdict(run.reward, run.state, run.taken_over)}  {run.slug}" for run in runs
        ]
        raise BadInput(
            "\n".join([f"{name!r} matches {len(runs)} rollouts; name one:", *choices[:_MOST_CHOICES]])
        )
    if runs and runs[0].state == "final":
        runs[0].failed_attempts = reader.failed_attempts().get(runs[0].slot, [])
    return runs[0] if runs else None


def _sections(record: dict[str, Any], full: bool) -> Iterator[tuple[str, Sequence[Part]]]:
    facts = [f"trace {record['trace_id']} of job {record['job_id']}"]
    if parent := record.get("parent"):
        facts.append(f"a branch of {parent['trace_id']}, from which it has {count(parent['steps'], 'step')}")
    if record["timings"]:
        facts.append(", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in record["timings"].items()))
    if spent := spending_in(record["usage"]):
        retried = ", with its failed attempts" if record["failed_attempts"] else ""
        facts.append(f"{count(spent.llm_call_count, 'model call')}, {spent}{retried}")
    if record["stop_reason"] not in (None, "done"):
        facts.append(f"the agent was stopped by: {record['stop_reason']}")
    for failed in record["failed_attempts"]:
        facts.append(f"after {failed['trace_id']} failed: {_headline(failed['error'])}")
    yield f"{record['slug']}: {_verdict(record['reward'], record['state'], record['taken_over'])}", facts
    yield from describe_steps(record["steps"], full=full)
    if record["answer"] is not None:
        yield "Answer", [Value(record["answer"])]
    for title, error in (("Error", record["error"]), ("Teardown error", record["teardown_error"])):
        if error:
            output = error["output"] and f"The environment's last output:\n{error['output']}"
            parts = [_headline(error), error["traceback"], output]
            yield title, [part.rstrip() for part in parts if part]


def _verdict(reward: float | None, state: str, taken_over: bool) -> str:
    verdict = _STATES.get(state) or ("ungraded" if reward is None else f"reward {reward:g}")
    return verdict + (", taken over by a person" if taken_over else "")


def _headline(error: dict[str, Any]) -> str:
    note = ", after the agent" if error["after_agent"] else ""
    return "{type} in {phase} ({fault}){}: {message}".format(note, **error)
