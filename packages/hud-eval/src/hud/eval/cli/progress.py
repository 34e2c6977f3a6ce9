"""Showing a job's progress while it runs."""

from collections.abc import Sequence
from typing import Self, TextIO

import click

from hud.agents.run import Run
from hud.eval.cli.report import progress_line


class Progress:
    """`earlier` are the runs that a resumed job already has. They count toward `total`."""

    def __init__(self, total: int, file: TextIO, earlier: Sequence[Run] = ()) -> None:
        self._total = total
        self._file = file
        self._done = len(earlier)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.flush()

    def add(self, run: Run) -> None:
        self._done += 1
        click.echo(progress_line(run, self._done, self._total), file=self._file)
