"""A host that either SDK can run. It prints what it saw of the server at the URL given."""

import asyncio
import hashlib
import json
import random
import sys
from urllib.parse import urlsplit

from hud import Runtime, Task, Taskset, connect
from hud.agents.base import Agent
from hud.clients import HudProtocolError


class Solver(Agent):
    async def __call__(self, run):
        is_sum = run.task_id == "add"
        run.trace.content = str(sum(map(int, run.prompt_text.split("+")))) if is_sum else '{"x": 2}'


async def half_closed_tunnel(client):
    payload = random.Random(0).randbytes(20_000_000)
    url = urlsplit(client.binding("digest").url)
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    writer.write(payload)
    writer.write_eof()
    reply = await reader.read()
    writer.close()
    return reply == hashlib.sha256(payload).digest() + payload


async def main(runtime):
    seen = {}
    async with connect(runtime) as client:
        seen["server"] = [client.manifest.server_info.name, client.manifest.server_info.version]
        seen["templates"] = {task["id"]: task["args"].get("required") for task in await client.list_tasks()}
        seen["tunnel"] = await half_closed_tunnel(client)
        try:
            await client.grade({"answer": ""})
        except HudProtocolError as error:
            seen["refusal"] = [error.code, error.message]
        await client.start_task("add", {"a": 1})
        session = client.manifest.session_id
    for _ in range(500):  # until the server has noticed the disconnect
        async with connect(runtime) as client:
            try:
                await client.hello(session)
            except HudProtocolError:
                await asyncio.sleep(0.01)
            else:
                seen["parked"] = (await client.grade({"answer": "2"}))["score"]
                break

    rows = [
        Task(env="both", id="add", args={"a": 1}),
        Task(env="both", id="locate"),
        Task(env="both", id="broken"),
    ]
    job = await Taskset("rows", rows).run(Solver(), runtime=runtime, group=2)
    seen["slugs"] = list(job.results)
    seen["rewards"] = [run.reward for run in job.runs[:4]]
    seen["errors"] = [run.slug for run in job.errors]
    located = job.results["locate"][0]
    seen["blocks"] = [located.prompt_text, [message.content.type for message in located.prompt_messages]]
    seen["details"] = [located.grade.info, located.evaluation["subscores"][0]["children"][0]["name"]]
    print(json.dumps(seen))


asyncio.run(main(Runtime(sys.argv[1])))
