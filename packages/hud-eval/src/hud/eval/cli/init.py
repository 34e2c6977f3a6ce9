"""`hud init`."""

import json
import os
import re
import shlex
from pathlib import Path

import click

from hud.cli.errors import BadInput, printable
from hud.eval.cli import starter


@click.command("init")
@click.argument("name", default=".")
@click.option("--dir", "-d", "parent", default=".", metavar="FOLDER", help="Where to make NAME.")
@click.option(
    "--template", "--preset", "-t", "-p", default="blank", metavar="NAME", help="Only blank so far."
)
@click.option("--dry-run", is_flag=True, help="Say what would be written, and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
@click.option("--force", "-f", is_flag=True, hidden=True)
def command(name: str, parent: str, template: str, dry_run: bool, as_json: bool, force: bool) -> None:
    """Make a project that runs at once: an environment, tasks and an agent.

    It goes in the folder NAME, by default this one. No file is ever overwritten.

    \b
    Examples:
      hud init my-env
      hud init my-env --dir ~/projects --dry-run
    """
    if force:
        raise BadInput("--force is not provided, since `hud init` overwrites nothing; move the files first")
    if template != "blank":
        raise BadInput(f"no template {template!r}; there is: blank")
    folder = Path(parent, name)
    try:
        files = _plan(folder)
        if not dry_run:
            _write(folder, files)
    except OSError as error:
        raise BadInput(f"can't make the project in {folder}: {error.strerror}") from None
    is_here = folder.resolve() == Path.cwd()
    target = f"./{folder}" if str(folder).startswith("-") else str(folder)
    commands = [f"cd {shlex.quote(target)}"] * (not is_here) + starter.COMMANDS
    if as_json:
        made = {"path": str(folder.resolve()), "files": list(files), "dry_run": dry_run, "next": commands}
        click.echo(json.dumps(made))
    elif dry_run:
        click.echo(printable(f"Would write {', '.join(files)} in {folder.resolve()}"))
    else:
        lines = [f"Wrote {', '.join(files)} in {folder.resolve()}", "", "Next:"]
        click.echo(printable("\n".join(lines + [f"  {command}" for command in commands])))


def _plan(folder: Path) -> dict[str, str]:
    if os.path.lexists(folder) and not folder.is_dir():
        raise BadInput(f"{folder} exists, and is not a folder")
    name = re.sub(r"[^\w.-]+", "-", folder.resolve().name).strip("-") or "environment"
    files = starter.essential_files(name)
    if taken := [file for file in files if os.path.lexists(folder / file)]:
        raise BadInput(
            f"{folder.resolve()} already has {', '.join(taken)}, so nothing was written; name another folder"
        )
    extras = starter.optional_files(name)
    return files | {file: text for file, text in extras.items() if not os.path.lexists(folder / file)}


def _write(folder: Path, files: dict[str, str]) -> None:
    """All or none, since half a project would make the next attempt refuse."""
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    try:
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                written.append(folder / name)
                file.write(text)
    except OSError:
        for path in written:
            path.unlink()
        raise
