"""Runs caller.py in a sandbox, on the host behind a gateway, or with none, and prints what it does."""

import asyncio
import sys
from pathlib import Path

from hud import Run, SubprocessRuntime, Task
from hud.agents import CommandAgent, Gateway, GatewayAgent

CALLER, ENV = Path(__file__).with_name("caller.py"), Path(__file__).with_name("workspace_env.py")


async def call(variables: dict[str, str]) -> None:
    await (await asyncio.create_subprocess_exec(sys.executable, CALLER, env=variables)).wait()


async def on_host(run: Run, gateway: Gateway) -> None:
    await call(gateway.variables)


async def main(where: str, url: str) -> None:
    task, provider = Task(env="bench", id="write", args={"number": 1}), SubprocessRuntime(ENV)
    if where == "direct":
        await call({"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"})
    elif where == "host":
        await task.run(GatewayAgent(on_host, model="instant", base_url=url, api_key="none"), provider)
    else:
        command = 'python3 "$HUD_HARNESS/caller.py"'
        agent = CommandAgent(command=command, files=[CALLER], model="instant", base_url=url, api_key="none")
        print((await task.run(agent, provider)).runs[0].trace.content)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
