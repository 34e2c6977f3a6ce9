"""A provider that spreads rollouts over several Docker engines: `--runtime engines://ssh://a,ssh://b`."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from hud import Runtime, Task
from hud.eval.runtime import BaseProvider, ProviderRequest, serve_row


class Engines(BaseProvider):
    """Runs each gym on the engine that has the fewest rollouts."""

    task_kinds = ("gym", "web-gym")

    def __init__(self, hosts: Sequence[str]) -> None:
        self.rollouts = Counter(dict.fromkeys(hosts, 0))

    @asynccontextmanager
    async def __call__(self, task: Task) -> AsyncIterator[Runtime]:
        host = min(self.rollouts, key=self.rollouts.__getitem__)
        self.rollouts[host] += 1
        try:
            async with serve_row(task, docker_host=host) as runtime:
                yield runtime
        finally:
            self.rollouts[host] -= 1

    def describe(self) -> dict[str, Any]:
        return {"name": "Engines", "hosts": list(self.rollouts)}


def from_command_line(request: ProviderRequest) -> Engines:
    if not request.argument:
        raise ValueError("name the engines, as in engines://ssh://a,ssh://b")
    return Engines(request.argument.split(","))
