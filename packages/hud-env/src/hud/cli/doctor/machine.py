"""Checks of what an environment needs of the machine that serves it."""

import asyncio
import os
import sys
from contextlib import suppress

from hud._names import importing_for
from hud.cli.doctor.checks import Check, Finding
from hud.environment import isolation
from hud.environment.desktop.openbox import find_openbox
from hud.environment.desktop.xvnc import find_xvnc
from hud.protocol.errors import DaemonError
from hud.sandbox import advice, bubblewrap
from hud.sandbox.cgroups import Cgroup, new_cgroup
from hud.sandbox.host import host_sandbox, plan_for_programs
from hud.sandbox.local import INIT, PATH, Plan, UnsupportedHostError, local_sandbox
from hud.sandbox.mounts import default_system_mounts


async def _isolation() -> Finding:
    """Run a command in a sandbox like a workspace's."""
    lack = "a workspace is not isolated"
    if isolation.is_required_here():
        lack = f"a workspace can't start, since {isolation.REQUIRED} is set"
    if not (program := bubblewrap.find()):
        return Finding(lack, f"bubblewrap can't run here: {bubblewrap.NOT_INSTALLED}")
    layout = bubblewrap.Layout(default_system_mounts(), has_guest=True)
    command = bubblewrap.command(program, layout, INIT)
    obstacle: str | None
    try:
        async with local_sandbox(Plan("the sandbox", "/", {"PATH": PATH}), command) as sandbox:
            await sandbox.run(["true"])
    except UnsupportedHostError as error:
        obstacle, fix = str(error), advice.FOR_MASKED_PROC if bubblewrap.is_proc_masked() else ""
    except DaemonError as error:
        if not (obstacle := await asyncio.to_thread(bubblewrap.obstacle, program, layout)):
            return Finding("a workspace can't start", str(error))
        fix = advice.for_apparmor() or f"It needs user namespaces: {advice.FOR_USER_NAMESPACES}"
    else:
        return Finding(f"{program} works")
    return Finding(lack, f"bubblewrap can't run here: {obstacle}\n{fix}".rstrip())


async def _limits() -> Finding:
    """Run a command in a cgroup like a workspace's."""
    async with new_cgroup() as cgroup:
        with suppress(OSError):
            if cgroup and await _can_limit(cgroup):
                return Finding("the kernel keeps memory and process limits, through a cgroup")
    if sys.platform != "linux":
        fix = "Only Linux has cgroups; run the environment in a container"
    elif os.geteuid() == 0:
        fix = "Even root can't make a cgroup here; in a container, put the limits on the container itself"
    else:
        fix = advice.FOR_CGROUPS
    return Finding("memory and processes are only watched, and can pass their limits for a moment", fix)


async def _can_limit(cgroup: Cgroup) -> bool:
    cgroup.limit_memory(1024**3, may_swap=False)
    cgroup.limit_processes(100)
    async with host_sandbox(Plan("the sandbox", "/", {"PATH": PATH}, cgroups=cgroup.entrances)) as sandbox:
        return cgroup.name.encode() in (await sandbox.run(["cat", "/proc/self/cgroup"])).stdout


async def _browser() -> Finding:
    try:
        with importing_for("the browser"):
            from hud.environment.browser.browser import find_chromium
            from hud.environment.browser.confinement import find_bubblewrap
        program = find_chromium()
    except (DaemonError, ModuleNotFoundError) as error:
        return Finding("env.browser() can't start", str(error))
    try:
        await find_bubblewrap(required=True)
    except DaemonError as error:
        if isolation.is_required_here():
            return Finding(f"env.browser() can't start, since {isolation.REQUIRED} is set", str(error))
        return Finding(f"{program}, not isolated")
    return Finding(f"{program}, isolated")


async def _desktop() -> Finding:
    programs, lacks = [], []
    async with host_sandbox(plan_for_programs("the sandbox")) as sandbox:
        for find in (find_xvnc, find_openbox):
            try:
                programs.append(await find(sandbox))
            except DaemonError as error:
                lacks.append(str(error))
    return Finding("env.desktop() can't start", "\n".join(lacks)) if lacks else Finding(", ".join(programs))


CHECKS: dict[str, Check] = {
    "workspace isolation": _isolation,
    "limits": _limits,
    "browser": _browser,
    "desktop": _desktop,
}
