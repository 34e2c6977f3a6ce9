"""The `hud version` command."""

import json
import platform
from contextlib import suppress
from importlib import metadata

import click

from hud import __version__
from hud._installing import DISTRIBUTIONS


@click.command("version")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object to stdout, and nothing else.")
def command(as_json: bool) -> None:
    """Show the version, and which packages are installed.

    \b
    Examples:
      hud version
      hud version --json
    """
    packages = {}
    for name in DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    python = platform.python_version()
    if as_json:
        click.echo(
            json.dumps({"name": "hud", "version": __version__, "packages": packages, "python": python})
        )
    else:
        click.echo(f"hud {__version__}")
        click.echo(", ".join(f"{name} {version}" for name, version in {**packages, "Python": python}.items()))
