"""The `hud init` command, which writes a new project."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import click

from hud._command_errors import BadInput, printable
from hud.eval.cli.commands.init import project_files as starter
from hud.eval.cli.commands.init.preset import find_presets
from hud.eval.cli.inputs.repeats import Command
from hud.protocol.errors import suggest

# Each is given by its text, or is a file to copy.
_Files = Mapping[str, str | Path]

_BLANK = "blank"
# The project runs as well with a folder's own versions of these.
_OPTIONAL = ("README.md", ".gitignore", ".dockerignore")


class _Init(Command):
    """The command's class, whose help lists the presets."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        presets = [(name, preset.description) for name, preset in find_presets().items()]
        with formatter.section("Presets"):
            formatter.write_dl([(_BLANK, "A template, a sheet of tasks and an agent."), *presets])


@click.command("init", cls=_Init)
@click.argument("name", default=".")
@click.option("--dir", "-d", "parent", default=".", metavar="FOLDER", help="Where to make NAME.")
@click.option(
    "--preset", "--template", "-p", "-t", default=_BLANK, metavar="NAME", help="What to start from."
)
@click.option("--docker-only", is_flag=True, help="Only add a Dockerfile and .dockerignore to a project.")
@click.option("--dry-run", is_flag=True, help="Say what would be written, and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
@click.option("--force", "-f", is_flag=True, hidden=True)
def command(
    name: str, parent: str, preset: str, docker_only: bool, dry_run: bool, as_json: bool, force: bool
) -> None:
    """Make a project that runs at once: an environment, tasks, an agent and a Dockerfile.

    It goes in the folder NAME, by default this one. No file is ever overwritten.

    \b
    Examples:
      hud init my-env
      hud init my-env --dir ~/projects --dry-run
      hud init my-shell --preset container
      hud init --docker-only
    """
    if force:
        raise BadInput("--force is not provided, since `hud init` overwrites nothing; move the files first")
    if docker_only and preset != _BLANK:
        raise BadInput("give --preset or --docker-only, not both")
    folder = Path(parent, name)
    try:
        wanted, steps = (starter.docker_files(), ["hud build"]) if docker_only else _project(folder, preset)
        files = _missing(folder, wanted)
        if not dry_run:
            _write(folder, files)
    except OSError as error:
        raise BadInput(f"can't make the project in {folder}: {error.strerror}") from None
    is_here = folder.resolve() == Path.cwd()
    target = f"./{folder}" if str(folder).startswith("-") else str(folder)
    commands = steps if is_here else [f"cd {shlex.quote(target)}", *steps]
    if as_json:
        made = {"path": str(folder.resolve()), "files": list(files), "dry_run": dry_run, "next": commands}
        click.echo(json.dumps(made))
    elif dry_run:
        click.echo(printable(f"Would write {', '.join(files)} in {folder.resolve()}"))
    else:
        lines = [f"Wrote {', '.join(files)} in {folder.resolve()}", "", "Next:"]
        click.echo(printable("\n".join(lines + [f"  {command}" for command in commands])))


def _project(folder: Path, preset: str) -> tuple[_Files, list[str]]:
    """Return a preset's files, and the commands that run it."""
    if preset == _BLANK:
        name = re.sub(r"[^\w.-]+", "-", folder.resolve().name).strip("-") or "environment"
        files = starter.project_files(name)
        has_own = any(os.path.lexists(folder / file) for file in ("Dockerfile", "Dockerfile.hud"))
        return files | ({} if has_own else starter.docker_files()), starter.COMMANDS
    if preset not in (presets := find_presets()):
        raise BadInput(f"no preset {preset!r}; {suggest(preset, [_BLANK, *presets])}")
    return {".gitignore": starter.GITIGNORE, **presets[preset].files()}, presets[preset].commands


def _missing(folder: Path, files: _Files) -> _Files:
    if os.path.lexists(folder) and not folder.is_dir():
        raise BadInput(f"{folder} exists, and is not a folder")
    present = [file for file in files if os.path.lexists(folder / file)]
    if taken := [file for file in present if file not in _OPTIONAL]:
        raise BadInput(
            f"{folder.resolve()} already has {', '.join(taken)}, so nothing was written; name another folder"
        )
    return {file: content for file, content in files.items() if file not in present}


def _write(folder: Path, files: _Files) -> None:
    """Write all the files or none, since half a project would make the next attempt refuse."""
    with ExitStack() as undo:
        for name, content in files.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                undo.callback(path.unlink)
                file.write(content.read_bytes() if isinstance(content, Path) else content.encode())
            if isinstance(content, Path) and content.stat().st_mode & 0o100:
                shutil.copymode(content, path)
        undo.pop_all()
