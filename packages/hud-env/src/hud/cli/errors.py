"""A user's mistake, or a failure, as one message with no traceback of ours."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

import hud
from hud.environment.sources import SourceError
from hud.protocol.errors import Failure

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from an environment or an agent must not drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


class Failed(click.ClickException):
    """The command was understood, and did not succeed."""

    def format_message(self) -> str:
        return printable(self.message)


class BadInput(Failed):
    exit_code = 2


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
