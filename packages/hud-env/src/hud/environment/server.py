"""Serving an environment on one TCP port.

python -m hud.environment.server PATH [--env NAME] [--host 127.0.0.1] [--port 0]
"""

from hud.environment.serving.server import Server, bind, serve
from hud.transport.limits import Limits

__all__ = ["Limits", "Server", "bind", "serve"]

if __name__ == "__main__":
    from hud.environment.serving.command import command

    # Unlike `hud serve`, this picks a free port by default.
    command(prog_name="python -m hud.environment.server", default_map={"port": 0})
