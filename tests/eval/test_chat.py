"""`Chat`."""

import asyncio
import sys

import pytest

from hud import Chat, Environment, SubprocessRuntime, Task
from hud.agents import InfrastructureError
from hud.agents.prompt import ImageContent
from tests.support.manual import save_samples
from tests.support.programs import succeed


def talk():
    env = Environment("talk")

    @env.template()
    async def reply(messages: list[dict], rules: str = "Be brief."):
        answer = yield [{"role": "system", "content": rules}, *messages]
        yield 1 / (answer != "ungradable")

    return reply


async def echo(run):
    """Says what it was told, after the initial of each turn's role."""
    last = run.prompt_messages[-1].content
    if getattr(last, "text", "") == "outage":
        raise InfrastructureError("500")
    await asyncio.sleep(0)
    roles = "".join(message.role[0] for message in run.prompt_messages)
    run.trace.content = {"ungradable": "ungradable", "silence": None}.get(getattr(last, "text", ""), roles)


def texts(chat):
    return [message["content"].get("text") for message in chat.messages]


async def test_each_turn_is_a_graded_rollout_of_the_whole_conversation():
    task = talk()(messages=[], rules="Rhyme.")
    chat = Chat(task, echo)
    assert [(await chat.send(text)).content for text in ("Hi", "Again")] == ["su", "suau"]
    assert texts(chat) == ["Hi", "su", "Again", "suau"] and task.args["messages"] == []
    assert [(run.reward, run.prompt_text[:6]) for run in chat.job.runs] == [(1, "Rhyme.")] * 2
    del chat.messages[:2]
    assert (await chat.send("Shorter")).content == "suau"


async def test_an_image_reaches_the_agent_in_another_process(write):
    source = write(
        "env.py",
        """
        from hud import Environment
        env = Environment("talk")

        @env.template()
        async def reply(messages):
            yield messages
            yield 1
        """,
    )
    chat = Chat(Task(env="talk", id="reply"), echo, SubprocessRuntime(source))
    await chat.send(["What is it?", ImageContent(data="AAAA", mimeType="image/png")])
    assert chat.job.runs[0].prompt_messages[1].content.data == "AAAA"


async def test_a_turn_with_no_reply_can_be_sent_again_and_a_graders_failure_keeps_the_reply():
    chat = Chat(talk()(messages=[]), echo)
    assert "500" in (await chat.send("outage")).error
    assert (await chat.send("silence")).content is None and chat.messages == []
    assert "ZeroDivisionError" in (await chat.send("ungradable")).error
    assert texts(chat) == ["ungradable"] * 2 and [run.reward for run in chat.job.runs] == [None, 1, None]


def test_the_guides_sample(tmp_path):
    save_samples("docs/reference/chat.md", tmp_path)
    assert (
        succeed(sys.executable, "chatting.py", cwd=tmp_path) == "Try turning it off and on.\n" * 2 + "4 1.0\n"
    )


async def test_turns_sent_together_take_turns():
    chat = Chat(talk()(messages=[]), echo)
    await asyncio.gather(chat.send("One"), chat.send("Two"))
    assert texts(chat) == ["One", "su", "Two", "suau"]


@pytest.mark.parametrize("message", [None, 3, [], {"role": "user", "content": "Hi"}])
async def test_what_is_no_message_is_refused(message):
    chat = Chat(talk()(messages=[]), echo)
    with pytest.raises((TypeError, ValueError), match="a message"):
        await chat.send(message)
    assert chat.job.runs == []
