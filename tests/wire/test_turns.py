import anyio
import pytest

from hud import Environment
from hud.environment import Turn
from tests.support.wire import served


def counting():
    env = Environment("counting")
    env.events = []

    @env.template()
    async def count(turns: int = 3):
        try:
            env.events.append((yield "1"))
            for number in range(2, turns + 1):
                env.events.append((yield Turn(str(number), fresh=number == 3, timeout_seconds=number)))
            yield {"score": 1, "next_turn": {"prompt": "the author's own key"}}
        finally:
            env.events.append("ended")

    return env


async def test_turns_lead_to_one_score_and_a_repeated_call_runs_nothing_twice():
    async with served(env := counting()) as port:
        wire = await port.dial()
        assert "turns" in (await wire.call("hello"))["features"]
        await wire.call("tasks.start", id="count")
        for _ in range(2):
            result = await wire.call("tasks.grade", answer="a", turn=1, call_id="first")
            assert result == {"next_turn": {"prompt": "2", "fresh": False, "turn_timeout": 2}}
        assert (await wire.call("tasks.grade", answer="b", turn=2))["next_turn"]["fresh"] is True
        assert (await wire.call("tasks.grade", answer="c", turn=3))["score"] == 1
        assert env.events == ["a", "b", "c", "ended"]
        assert (await wire.error("tasks.grade", answer="d", turn=4))["message"] == "no task in progress"


async def test_an_answer_to_another_turn_is_refused_and_the_task_stays():
    async with served(env := counting()) as port:
        wire, stranger = await port.dial(), await port.dial()
        session = (await wire.call("hello"))["session_id"]
        await wire.call("tasks.start", id="count", args={"turns": 2})
        await wire.call("tasks.grade", answer="a", turn=1)
        for turn, code in [(1, -32600), (3, -32600), (None, -32600), (0, -32602), (True, -32602)]:
            assert (await wire.error("tasks.grade", answer="stale", turn=turn))["code"] == code
        await wire.hang_up()
        assert "at turn 2" in (await stranger.error("tasks.grade", answer="stale"))["message"]
        await stranger.call("hello", session_id=session)
        assert (await stranger.call("tasks.grade", answer="b", turn=2))["score"] == 1
        assert env.events == ["a", "b", "ended"]


async def test_a_client_that_takes_no_turns_gets_an_error_and_no_score():
    async with served(counting()) as port:
        wire = await port.dial()
        await wire.call("tasks.start", id="count")
        error = await wire.error("tasks.grade", answer="a")
        assert "another turn" in error["message"] and error["data"]["fault"] == "infrastructure"
        assert await wire.error("tasks.cancel") == error  # Or release 0.1.0 would go on to a verifier.
        assert await wire.call("tasks.cancel") == {"cancelled": True}


@pytest.mark.parametrize(("turns", "outcome"), [(2, "result"), (3, "error")])
async def test_turns_are_limited(turns, outcome):
    async with served(counting(), max_turns=2) as port:
        wire = await port.dial()
        await wire.call("tasks.start", id="count", args={"turns": turns})
        await wire.call("tasks.grade", turn=1)
        assert outcome in await wire.reply("tasks.grade", turn=2)


async def test_an_answer_that_the_template_stopped_waiting_for_is_not_the_next_turns():
    env, gave_up = Environment("impatient"), anyio.Event()

    @env.template()
    async def ask():
        with anyio.move_on_after(0.05):
            yield "Quick!"
        gave_up.set()
        yield (yield Turn("Too late. Again?")) == "second"

    async with served(env) as port:
        wire = await port.dial()
        await wire.call("tasks.start", id="ask")
        await gave_up.wait()
        assert "next_turn" in await wire.call("tasks.grade", answer="first", turn=1)
        assert await wire.call("tasks.grade", answer="second", turn=2) == {"score": 1}
