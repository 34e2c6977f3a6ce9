"""The sandbox that isolates nothing: the host itself, with an owner for every process."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeAlias

from hud.sandbox.local import LocalSandbox, Plan, UnsupportedHostError, local_sandbox
from hud.sandbox.network.variables import inherited_variables
from hud.sandbox.portable import PortableSandbox, portable_sandbox

HostSandbox: TypeAlias = LocalSandbox | PortableSandbox


@asynccontextmanager
async def host_sandbox(plan: Plan) -> AsyncIterator[HostSandbox]:
    """Give a sandbox that the guest serves, or the portable one where there is no guest."""
    async with AsyncExitStack() as stack:
        sandbox: HostSandbox
        try:
            sandbox = await stack.enter_async_context(local_sandbox(plan))
        except UnsupportedHostError:
            sandbox = await stack.enter_async_context(portable_sandbox(plan))
        yield sandbox


def plan_for_programs(name: str) -> Plan:
    """Give the plan of a sandbox for the host's installed programs. They get PATH, and our proxy if any."""
    folders = map(os.path.abspath, os.get_exec_path())
    return Plan(name, "/", {"PATH": os.pathsep.join(folders), **inherited_variables()})
