"""The check of the Docker engine."""

import asyncio
import secrets

from hud.cli.doctor.checks import Check, Finding
from hud.eval.containers.errors import EngineError
from hud.eval.docker.api.connection import connection_to
from hud.eval.docker.api.endpoint import find_endpoint

# Less than a check may take, so that the finding can name the engine.
_ANSWER_SECONDS = 10
_LACK = "Docker's containers can't start"


async def _docker() -> Finding:
    try:
        endpoint = find_endpoint()
        async with asyncio.timeout(_ANSWER_SECONDS), connection_to(endpoint, secrets.token_hex(8)) as engine:
            version = (await engine.call(engine.api.version))["Version"]
    except EngineError as error:
        return Finding(_LACK, str(error))
    except TimeoutError:
        return Finding(
            _LACK,
            f"the Docker engine at {endpoint.host} did not answer within {_ANSWER_SECONDS} s: restart it, "
            "or set DOCKER_HOST",
        )
    return Finding(f"version {version}, at {endpoint.host}")


CHECKS: dict[str, Check] = {"docker": _docker}
