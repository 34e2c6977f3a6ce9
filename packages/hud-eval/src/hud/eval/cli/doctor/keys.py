"""Checks of which model keys are set. They give the names of variables, and never a value."""

import os
from functools import partial

from hud.agents.api_keys import KEY_VARIABLES, find_key
from hud.cli.doctor.checks import Check, Finding
from hud.protocol.errors import UnusableAgentError


async def _key(provider: str) -> Finding:
    variables = KEY_VARIABLES[provider]
    try:
        key = find_key(provider, None, variables, None)
    except UnusableAgentError as error:
        return Finding("there is no usable key", str(error))
    return Finding(f"{next(it for it in variables if os.environ.get(it, '').strip() == key)} is set")


CHECKS: dict[str, Check] = {f"{provider} key": partial(_key, provider) for provider in KEY_VARIABLES}
