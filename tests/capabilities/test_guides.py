"""The samples in the guides to the shell and to tools."""

import asyncio
import json
import re
import sqlite3
import threading

from hud import Environment
from tests.capabilities.workspaces import client_of, require_bubblewrap
from tests.support.programs import ROOT, hud
from tests.test_docs import save_samples

SHELL, TOOLS = "docs/capabilities/shell.md", "docs/capabilities/tools.md"


def follow(page, folder, *flags):
    save_samples(page, folder)
    command = re.search(r"^\$ hud (.*)", (ROOT / page).read_text(), re.MULTILINE)[1]
    return hud(*command.split(), *flags, cwd=folder)


def test_the_shells_agent_scores_1_and_an_idle_one_0(tmp_path):
    require_bubblewrap()
    (tmp_path / "project").mkdir()
    results = follow(SHELL, tmp_path, "--json"), hud("eval", "env.py", "null", "--json", cwd=tmp_path)
    assert [json.loads(result.stdout)["reward"] for result in results] == [1, 0]


def test_the_buyer_scores_1_and_prints_what_its_comment_says(tmp_path):
    result = follow(TOOLS, tmp_path)
    assert "reward 1.000 over 1 graded" in result.stdout
    assert re.search(r"print\(.*# (.*)", (tmp_path / "agent.py").read_text())[1] in result.stderr


async def test_a_database_under_a_lock_takes_calls_made_together():
    names = {"env": Environment("notes"), "sqlite3": sqlite3, "threading": threading}
    exec(re.search(r"```python\n(db = .*?)```", (ROOT / TOOLS).read_text(), re.DOTALL)[1], names)
    async with client_of(names["env"]) as client:
        tools = await client.open("mcp")
        await asyncio.gather(*(tools.call_tool("add_note", {"text": text}) for text in "abcd"))
    assert sorted(text for (text,) in names["db"].execute("select text from notes")) == list("abcd")
    names["db"].close()
