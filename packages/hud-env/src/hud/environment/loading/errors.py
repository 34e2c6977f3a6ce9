"""Reporting a source that fails to load, for the commands that take one."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

import hud
from hud._command_errors import BadInput
from hud.environment.loading.sources import SourceError
from hud.protocol.errors import Failure


@contextmanager
def loading(source: object) -> Iterator[None]:
    """Report a failure to load `source` by the user's own lines, without ours."""
    try:
        yield
    except click.ClickException:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
        if not frames and isinstance(error, SourceError | OSError):
            raise BadInput(str(error)) from None
        where = "".join(traceback.format_list(frames)).rstrip()
        # A data file is read with the help of an environment, which may be what failed.
        if frames and not str(source).lower().endswith(".py") and Path(str(source)).is_file():
            source = Path(frames[0].filename).name
        raise BadInput(f"{source} failed to load: {Failure.of(error)}\n{where}".rstrip()) from None


def _is_users(filename: str) -> bool:
    ours = (*hud.__path__, str(Path(traceback.__file__).parent), "<frozen")
    return not filename.startswith(ours)
