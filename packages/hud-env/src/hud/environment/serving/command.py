"""The `hud serve` command."""

import asyncio
import logging
import sys

import click

from hud._command_errors import BadInput
from hud.environment.loading.environments import load_environment
from hud.environment.loading.errors import loading
from hud.environment.serving.server import identity_in, serve
from hud.environment.serving.token import process_token
from hud.transport.limits import Limits


@click.command("serve")
@click.argument("path", default="env.py")
@click.option("--env", "name", metavar="NAME", help="Which environment, when PATH declares several.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Use 0.0.0.0 in a container.")
@click.option(
    "--port", "-p", default=8765, type=click.IntRange(0, 65535), show_default=True, help="0 picks one."
)
@click.option(
    "--arg", "arguments", multiple=True, metavar="KEY=VALUE", help="For a function named as PATH:NAME."
)
@click.option("--tls-cert", metavar="FILE", help="A certificate in PEM. The port then takes only TLS.")
@click.option("--tls-key", metavar="FILE", help="Its key.")
@click.option("--verbose", "-v", is_flag=True, help="Show debug logs.")
def command(
    path: str,
    name: str | None,
    host: str,
    port: int,
    arguments: tuple[str, ...],
    tls_cert: str | None,
    tls_key: str | None,
    verbose: bool,
) -> None:
    """Serve an environment on one TCP port.

    PATH is a file, a folder or a module, by default env.py. Once it is ready, HUD_SERVE_PORT=<n> is printed.
    With HUD_TOKEN set, every connection must carry that token.

    \b
    Examples:
      hud serve
      hud serve env.py --host 0.0.0.0 --port 8765
      hud serve env.py:make_env --arg level=hard
    """
    token = process_token()
    if verbose:
        logging.basicConfig(level=logging.DEBUG)
    if malformed := [argument for argument in arguments if "=" not in argument]:
        raise BadInput(f"--arg takes KEY=VALUE, not {malformed[0]!r}")
    try:
        limits = Limits.from_environment()
        identity_in(tls_cert, tls_key)
    except ValueError as error:
        raise BadInput(str(error)) from None
    with loading(path):
        env = load_environment(path, name=name, args=dict(argument.split("=", 1) for argument in arguments))
    try:
        asyncio.run(serve(env, host, port, token=token, limits=limits, tls_cert=tls_cert, tls_key=tls_key))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        if "cannot listen on" not in str(error):
            raise
        raise BadInput(error.strerror or str(error)) from None
