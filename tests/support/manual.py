"""Reading the manual's pages, and following their samples as a reader would."""

import os
import re
import sys
from pathlib import Path

from tests.support.programs import ROOT, run

_BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
_FILE_NAME = re.compile(r"# ([\w/]+\.\w+|[\w/]*Dockerfile)\n")


def blocks(page, language):
    return [text for kind, text in _BLOCK.findall((ROOT / page).read_text()) if kind == language]


def table(page, first_heading):
    """The cells of each row."""
    text = (ROOT / page).read_text().partition(f"\n| {first_heading} |")[2].partition("\n\n")[0]
    return [line.strip("| ").split(" | ") for line in text.splitlines()[2:]]


def save_samples(page, folder):
    """Write each block that begins with its file's name, and give the names."""
    return [name for _, text in _BLOCK.findall((ROOT / page).read_text()) if (name := _save(text, folder))]


def follow(page, folder, renamed=None):
    """Save the page's files and run its console sessions, in order, and give all that they printed.

    Each line that a session shows must be printed, in that order. `...` stands for any lines.
    """
    text = (ROOT / page).read_text()
    for old, new in (renamed or {}).items():
        text = text.replace(old, new)
    printed = []
    for kind, block in _BLOCK.findall(text):
        if kind != "console":
            _save(block, folder)
            continue
        for command, *shown in (it.splitlines() for it in re.split(r"(?m)^\$ ", block)[1:]):
            output, folder = _run(command, shown, folder)
            printed.append(output)
    assert printed, f"{page} has no session"
    return "".join(printed)


def _save(block, folder):
    if not (name := _FILE_NAME.match(block)):
        return None
    (folder / name[1]).parent.mkdir(exist_ok=True)
    (folder / name[1]).write_text(block)
    return name[1]


def _run(command, shown, folder):
    """Run one command of a session, and give its output and the folder that it ended in."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = f"{{ {command}; }} 2>&1; status=$?; pwd >&2; exit $status"
    result = run("bash", "-c", script, cwd=folder, env={"PATH": path})
    is_meant_to_fail = any("cheatable" in line for line in shown)
    assert result.returncode == is_meant_to_fail, f"{command}\n{result.stdout}"
    lines = iter(" ".join(line.split()) for line in result.stdout.splitlines())
    for line in shown:
        wanted = " ".join(line.split()).removesuffix(" ...")
        assert line == "..." or any(wanted in it for it in lines), (
            f"{command}: no {line!r} in\n{result.stdout}"
        )
    return result.stdout, Path(result.stderr.strip())
