import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.sums import sums
from tests.support.waiting import eventually
from tests.support.wire import served


async def park(port, a=1):
    wire = await port.dial()
    session = (await wire.call("hello"))["session_id"]
    await wire.call("tasks.start", id="add", args={"a": a})
    await wire.hang_up()
    return session


async def in_a_call(port, env, step, **extra):
    """A connection whose start or grade is running, with its session and that request's id."""
    wire = await port.dial()
    session = (await wire.call("hello"))["session_id"]
    if step == "start":
        id = wire.send("tasks.start", id="slow", args={"step": step}, **extra)
    else:
        await wire.call("tasks.start", id="slow", args={"step": step})
        id = wire.send("tasks.grade", answer="first", **extra)
    await eventually(lambda: step in env.events)
    return wire, session, id


async def test_a_parked_task_is_resumed_by_naming_its_session():
    async with served(sums()) as port:
        sessions = [await park(port, a) for a in (1, 5)]
        wire = await port.dial()
        error = await wire.error("tasks.grade", answer="2")
        assert error["code"] == -32600 and "2 parked" in error["message"]
        for session, answer in zip(sessions, ("2", "6"), strict=True):
            assert (await wire.call("hello", session_id=session))["session_id"] == session
            assert await wire.call("tasks.grade", answer=answer) == {"score": 1.0}


async def test_only_a_session_that_never_had_a_task_adopts_the_sole_parked_one():
    async with served(sums()) as port:
        veteran = await port.dial()
        await veteran.call("tasks.start", id="add", args={"a": 7})
        await veteran.call("tasks.cancel")
        await park(port)
        assert (await veteran.error("tasks.grade", answer="2"))["message"] == "no task in progress"
        newcomer = await port.dial()
        assert await newcomer.call("tasks.grade", answer="2") == {"score": 1.0}
        await park(port)
        assert (await newcomer.error("tasks.grade", answer="2"))["message"] == "no task in progress"


async def test_a_live_session_is_replaced_only_by_a_takeover():
    async with served(sums()) as port:
        old, new = await port.dial(), await port.dial()
        session = (await old.call("hello"))["session_id"]
        await old.call("tasks.start", id="add", args={"a": 1})
        assert (await new.error("tasks.grade"))["message"] == "no task in progress"
        error = await new.error("hello", session_id=session)
        assert error["code"] == -32600 and "live" in error["message"]
        await new.call("hello", session_id=session, takeover=True)
        assert await old.is_closed()
        assert await new.call("tasks.grade", answer="2") == {"score": 1.0}


@pytest.mark.parametrize("step", ["start", "grade"])
@pytest.mark.parametrize("method", ["tasks.cancel", "bye"])
async def test_a_running_call_allows_hello_and_can_be_interrupted(step, method):
    env = sums()
    async with served(env) as port:
        wire, session, running = await in_a_call(port, env, step)
        await wire.call("hello", session_id=session)
        assert (await wire.error("tasks.start", id="add", args={"a": 1}))["code"] == -32600
        assert (await wire.error("tasks.grade"))["code"] == -32600
        stop = wire.send(method)
        replies = {reply["id"]: reply for reply in (await wire.read(), await wire.read())}
        assert replies[running]["error"]["code"] == -32000 and "result" in replies[stop]
        assert env.events[-1] == "finally"


@pytest.mark.parametrize("step", ["start", "grade"])
@pytest.mark.parametrize("call_id", [{}, {"call_id": "c"}])
@pytest.mark.parametrize("ends_while_away", [False, True])
async def test_a_call_outlives_its_connection_and_runs_once(step, call_id, ends_while_away):
    env = sums()
    async with served(env) as port:
        old, session, _ = await in_a_call(port, env, step, **call_id)
        old.cut()
        between = await port.dial()
        await between.call("hello", session_id=session, takeover=True)
        await between.hang_up()
        if ends_while_away:
            env.gate.set()
        wire = await port.dial()
        await wire.call("hello", session_id=session)
        asyncio.get_running_loop().call_later(0.02, env.gate.set)
        if step == "start":
            assert await wire.call("tasks.start", id="slow", args={"step": step}, **call_id) == {
                "prompt": "ready"
            }
        assert await wire.call("tasks.grade", answer="first", **call_id) == {"score": 0.5, "answer": "first"}
        assert env.events == ["start", "grade", "finally"]


async def test_a_grade_that_was_sent_but_may_not_have_arrived_can_be_asked_for_again():
    env = sums()
    async with served(env) as port:
        old = await port.dial()
        session = (await old.call("hello"))["session_id"]
        await old.call("tasks.start", id="add", args={"a": 1})
        await old.call("tasks.grade", answer="2", call_id="c")
        await old.hang_up()
        wire = await port.dial()
        await wire.call("hello", session_id=session)
        assert await wire.call("tasks.grade", answer="2", call_id="c") == {"score": 1.0}
        assert (await wire.error("tasks.grade", answer="2", call_id="d"))["message"] == "no task in progress"
    assert env.events.count("grade") == 1


async def test_a_parked_session_expires_and_its_finally_runs():
    env = sums()
    async with served(env, parked_timeout=0.05) as port:
        session = await park(port)
        await eventually(lambda: env.events == ["start", "finally"])
        assert "unknown session" in (await (await port.dial()).error("hello", session_id=session))["message"]


async def test_at_the_parked_limit_new_tasks_are_refused_and_old_ones_kept():
    async with served(sums(), max_parked_sessions=2) as port:
        first, _ = await park(port), await park(port)
        wire = await port.dial()
        error = await wire.error("tasks.start", id="add", args={"a": 1})
        assert error["code"] == -32000 and "2 (max_parked_sessions)" in error["message"]
        await wire.call("hello", session_id=first)
        assert await wire.call("tasks.grade", answer="2") == {"score": 1.0}
        await wire.call("tasks.start", id="add", args={"a": 1})


async def test_closing_the_server_runs_every_finally_block():
    env = sums()
    async with served(env) as port:
        await in_a_call(port, env, "grade")
        await park(port)
        await (await port.dial()).call("tasks.start", id="add", args={"a": 1})
    assert env.events.count("finally") == 3


class Model:
    """What the protocol says of one client, written apart from the server's own table."""

    def __init__(self):
        self.task, self.is_new, self.session, self.wire = None, True, None, None


ACTIONS = st.sampled_from(["start", "bad start", "grade", "cancel", "bye", "drop", "resume", "takeover"])


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), ACTIONS), max_size=25))
def test_the_state_table_holds_for_any_order_of_calls(script):
    asyncio.run(play(script))


async def play(script):
    env = sums()
    clients, parked, started = {}, [], 0
    async with served(env) as port:

        async def attach(client, **params):
            client.wire = await port.dial()
            client.session = (await client.wire.call("hello", **params))["session_id"]
            return client

        for number, action in script:
            client = clients[number] = clients.get(number) or await attach(Model())
            if action == "start":
                client.task, client.is_new, started = started, False, started + 1
                prompt = await client.wire.call("tasks.start", id="add", args={"a": client.task, "b": 0})
                assert prompt == {"prompt": f"{client.task}+0"}
            elif action == "bad start":
                assert (await client.wire.error("tasks.start", id="add"))["code"] == -32602
            elif action == "grade":
                if client.is_new and len(parked) == 1:
                    client.task, client.is_new = parked.pop().task, False
                reply = await client.wire.reply("tasks.grade", answer=str(client.task))
                if client.task is None:
                    assert reply["error"]["code"] == -32600
                else:
                    assert reply["result"] == {"score": 1.0}
                client.task = None
            elif action == "cancel":
                await client.wire.call("tasks.cancel")
                client.task = None
            elif action == "takeover":
                old = client.wire
                await attach(client, session_id=client.session, takeover=True)
                assert await old.is_closed()
            else:
                if action == "bye":
                    await client.wire.call("bye")
                elif client.task is not None:
                    parked.append(client)
                await client.wire.hang_up()
                del clients[number]
                if action == "resume" and parked:
                    clients[number] = await attach(parked[0], session_id=parked.pop(0).session)
            suspended = sum(it.task is not None for it in (*clients.values(), *parked))
            assert env.events.count("start") - env.events.count("finally") == suspended
    assert env.events.count("start") == env.events.count("finally") == started
