"""A user's mistake, or a failure, as one message with no traceback of ours."""

import re

import click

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
