"""The sample in the reference of tools."""

import asyncio
import sqlite3
import threading

from hud import Environment
from tests.capabilities.workspaces import client_of
from tests.support.manual import blocks


async def test_a_database_under_a_lock_takes_calls_made_together():
    names = {"env": Environment("notes"), "sqlite3": sqlite3, "threading": threading}
    exec(blocks("docs/reference/tools.md", "python")[0], names)
    async with client_of(names["env"]) as client:
        tools = await client.open("mcp")
        await asyncio.gather(*(tools.call_tool("add_note", {"text": text}) for text in "abcd"))
    assert sorted(text for (text,) in names["db"].execute("select text from notes")) == list("abcd")
    names["db"].close()
