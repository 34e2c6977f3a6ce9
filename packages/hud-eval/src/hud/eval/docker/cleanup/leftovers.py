"""Telling what a job that has ended left on an engine from what a running job uses."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from hud.eval.docker.api.connection import Connection
from hud.eval.docker.cleanup import lease, ownership
from hud.eval.docker.cleanup.ownership import DockerResource

# A job takes its first lease a few seconds after it starts, and longer on a busy machine.
WATCH_SECONDS = 4 * lease.RENEWAL_SECONDS


@dataclass(frozen=True)
class Holding:
    """All that one batch has on the engine."""

    owner: str
    host: str
    things: list[DockerResource]
    is_in_use: bool


async def survey(engine: Connection, scope: str | None, on_watch: Callable[[], object]) -> list[Holding]:
    """Find what each batch has on the engine, and whether it still runs.

    `on_watch` is called before the wait for signs of life from another machine, if there is one.
    """
    labels = [ownership.OWNER, ownership.PROCESS]
    if scope:
        labels.append(f"{ownership.SCOPE}={scope}")
    found = await _by_owner(engine, labels)
    now = datetime.fromisoformat((await engine.call(engine.api.info))["SystemTime"])
    in_use = {owner: _is_in_use(things, now) for owner, things in found.items()}
    if None in in_use.values():
        on_watch()
    for _ in range(WATCH_SECONDS):
        if None not in in_use.values():
            break
        await asyncio.sleep(1)
        for owner, things in (await _by_owner(engine, labels)).items():
            # Its leases have lapsed, as after the engine's crash. Anything new is a sign of life.
            if owner in found and in_use[owner] is None and _names(things) - _names(found[owner]):
                in_use[owner] = True
    return [
        Holding(owner, things[0].labels.get(ownership.HOST, ""), things, bool(in_use[owner]))
        for owner, things in found.items()
    ]


async def _by_owner(engine: Connection, labels: list[str]) -> dict[str, list[DockerResource]]:
    things = defaultdict(list)
    for thing in await engine.call(ownership.find, engine.api, *labels):
        things[thing.labels[ownership.OWNER]].append(thing)
    return things


def _is_in_use(things: list[DockerResource], now: datetime) -> bool | None:
    """None if it can't be told yet."""
    labels = things[0].labels
    if (machine := labels.get(ownership.MACHINE)) and machine == ownership.this_machine():
        pid = labels[ownership.PROCESS].partition("/")[0]
        if pid.isdecimal():
            return ownership.process_identity(int(pid)) == labels[ownership.PROCESS]
    ages = (now - datetime.fromisoformat(it.created) for it in things if lease.LEASE in it.labels)
    return any(age.total_seconds() < lease.TERM_SECONDS for age in ages) or None


def _names(things: list[DockerResource]) -> set[str]:
    return {thing.name for thing in things}
