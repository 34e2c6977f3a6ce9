"""What templates may yield and do, seen from a rollout."""

import asyncio
import contextvars
import datetime
import enum
import math
from decimal import Decimal
from typing import Literal

import anyio
import numpy
import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator

from hud import Environment, LocalRuntime, Run, Task, connect
from hud.clients import HudProtocolError
from hud.eval import rollout
from hud.graders import EvaluationResult, SubScore, numeric_match
from tests.support.sums import idle, sums
from tests.support.waiting import eventually
from tests.support.wire import FRAME_LIMIT, served


async def play(function, answer=None, args=None, **options):
    env = Environment()
    template = env.template(**options)(function)

    async def agent(run):
        run.trace.content = answer

    return await rollout(Task(env=env.name, id=template.id, args=args), agent, runtime=LocalRuntime(env))


async def score(value):
    async def template():
        yield "prompt"
        yield value() if callable(value) else value

    return await play(template)


def assert_environment_error(run, phase, words):
    assert run.reward is None and run.trace.is_error
    assert (run.error.phase, run.error.fault) == (phase, "environment")
    assert words in run.error.message


async def test_a_template_must_yield_twice():
    async def never():
        return
        yield

    async def once():
        yield "prompt"

    assert_environment_error(await play(never), "setup", "without yielding a prompt")
    assert_environment_error(await play(once), "grade", "without yielding a score")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (math.nan, "nan"),
        (math.inf, "inf"),
        (None, "None"),
        ("1.0", "'1.0'"),
        ([1], "[1]"),
        (10**400, "1000"),
        (numpy.array([1.0, 0.0]), "array"),
        ({"reward": 1}, "{'reward': 1}"),
        ({"score": "1"}, "'1'"),
        ({"score": math.nan}, "nan"),
        ({"score": 1, "subscores": [{"name": "a", "value": 2}]}, "less than or equal to 1"),
        ({"score": 0.3, "isError": True, "content": "the judge is down"}, "the judge is down"),
        (EvaluationResult(isError=True), "no reason"),
        ({"score": 0, "is_error": True}, "no reason"),
        (lambda: EvaluationResult(reward=math.nan), "nan"),
        (lambda: EvaluationResult(reward="1.0"), "'1.0'"),
        (lambda: EvaluationResult(rewrad=1.0), "did you mean 'reward'"),
        (lambda: EvaluationResult(reward=1, score=0), "disagree"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_an_invalid_score_is_an_error_that_names_it(value, words):
    assert_environment_error(await score(value), "grade", words)


@pytest.mark.parametrize(
    ("value", "reward"),
    [
        (True, 1.0),
        (False, 0.0),
        (-2, -2.0),
        ({"score": True}, 1.0),
        (Decimal("0.25"), 0.25),
        (numpy.float32(0.5), 0.5),
        (numpy.bool_(True), 1.0),
        (EvaluationResult(score=1.0), 1.0),
        (EvaluationResult.from_float(0.75), 0.75),
        (EvaluationResult(0.5, subscores=[SubScore("half", 0.5)]), 0.5),
        (EvaluationResult(), 0.0),
    ],
)
async def test_a_valid_score_is_the_reward(value, reward):
    run = await score(value)
    assert run.reward == reward and type(run.reward) is float
    assert run.error is None and run.trace.status == "completed"


def test_assigning_score_sets_the_reward():
    result = EvaluationResult(content="x", note=1)
    result.score = 1
    result.content = "y"
    assert (result.reward, result.note) == (1.0, 1) and "score" not in result.model_dump()
    with pytest.raises(ValidationError):
        result.reward = math.nan


def test_a_subscore_forgives_rounding():
    assert SubScore(name="a", value=0.1 * 3 / 0.3).value == 1


async def test_a_result_that_forgot_its_reward_is_warned_of(caplog):
    assert (await score(EvaluationResult(subscores=[SubScore(name="a", value=1)]))).reward == 0
    assert "without reward=" in caplog.text


async def test_a_result_keeps_its_details():
    part = SubScore(name="all", value=1, children=[SubScore(name="one", value=True, info={"k": 1})])
    run = await score(EvaluationResult(reward=0.5, subscores=[part], info={"a": 1}, content="why", mine=2))
    assert (run.grade.content, run.grade.info, run.evaluation["mine"]) == ("why", {"a": 1}, 2)
    assert run.evaluation["subscores"] == [part.model_dump()]


async def test_details_too_large_for_a_frame_do_not_cost_the_reward():
    run = await score({"score": 1, "info": {"log": "x" * FRAME_LIMIT}})
    assert run.reward == 1 and str(FRAME_LIMIT) in run.grade.content


async def test_an_exception_reaches_the_host_with_its_type_and_line():
    async def setup():
        yield {}["missing"]

    run = await play(setup)
    assert_environment_error(run, "setup", "'missing'")
    assert run.error.type == "KeyError" and 'yield {}["missing"]' in run.error.traceback


@pytest.mark.parametrize(
    "error", [SystemExit(3), asyncio.CancelledError(), TimeoutError(), ConnectionError()]
)
async def test_whatever_a_grader_raises_is_the_environments_fault(error):
    def fail():
        raise error

    run = await score(fail)
    assert_environment_error(run, "grade", "")
    assert run.error.type == type(error).__name__


class Level(enum.Enum):
    HARD = "hard"


class Point(BaseModel):
    x: int = Field(alias="X")


async def test_arguments_arrive_as_their_declared_types():
    seen = []

    async def typed(
        n: int,
        /,
        at: "Point",
        level: Level,
        day: datetime.date,
        pair: tuple[int, int],
        unknown: "NotImportedAtRunTime",  # noqa: F821
        name: str = None,  # noqa: RUF013
        size: int = Field(default=4, gt=0),
        **rest: float,
    ):
        seen.append((n, at, level, day, pair, unknown, name, size, rest))
        yield ""
        yield 1

    env = Environment()
    row = env.template()(typed)(
        "3", Point(X=1), Level.HARD, datetime.date(2020, 1, 2), (1, 2), [0], None, k="2"
    )
    assert (await row.run(idle)).reward == 1
    assert seen == [(3, Point(X=1), Level.HARD, datetime.date(2020, 1, 2), (1, 2), [0], None, 4, {"k": 2.0})]


class Measure(BaseModel):
    size: float


def taking(kind, value):
    async def equals(expected: kind):
        yield numeric_match((yield ""), expected)

    return Environment().template()(equals)(value)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (float, 3**40),
        (float, -(2**53) - 1),
        (float, str(3**40)),
        (list[float], [1, 3**40]),
        (dict[str, float], {"a": 3**40}),
        (Measure, {"size": 3**40}),
    ],
)
async def test_an_integer_that_a_float_would_change_is_refused(kind, value):
    [run] = (await taking(kind, value).run(idle)).runs
    assert run.reward is None and "a float would lose its last digits" in run.error.message


@pytest.mark.parametrize(("kind", "value"), [(int | float, 3**40), (float, 2**53), (float, 6022 * 10**20)])
async def test_a_large_integer_that_keeps_its_digits_is_graded_exactly(kind, value):
    for answer, reward in {value: 1, value + 1: 0}.items():

        async def agent(run, answer=answer):
            run.trace.content = str(answer)

        assert (await taking(kind, value).run(agent)).reward == reward


class Pair(BaseModel):
    a: int

    @field_validator("a")
    @classmethod
    def fragile(cls, a):
        return a // a * a


@pytest.mark.parametrize(
    ("returns", "answer", "content"),
    [
        (Pair, '{"a": 1}', Pair(a=1)),
        (Pair, {"a": 1}, Pair(a=1)),
        (Pair, Pair(a=1), Pair(a=1)),
        (Pair, 'Here:\n```json\n{"a": 1}\n```\nDone.', Pair(a=1)),
        (Pair, '```{"a": 1}```', Pair(a=1)),
        (Pair, '```json {"a": 1}```', Pair(a=1)),
        (Pair, '```\n{"a": 2}\n```\nNo, rather:\n```JSON\r\n{"a": 1}\r\n```', Pair(a=1)),
        (Pair, 'I put it in ``` fences:\n````json\n{"a": 1}\n````', Pair(a=1)),
        (list[str], '```json\n["a ```[]``` c"]\n```', ["a ```[]``` c"]),
        (int, " 12\n", 12),
        (bool, "```true\n```", True),
        (list[int], "[1, 2]", [1, 2]),
        (Literal["yes", "no"], "yes\n", "yes"),
        (str, ' "12" ', ' "12" '),
    ],
)
async def test_a_typed_answer_is_parsed(returns, answer, content):
    async def template():
        got = yield ""
        yield got.content == content and got.error is None and isinstance(got.raw, str)

    assert (await play(template, answer, returns=returns)).reward == 1


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("no idea", "JSON"),
        ('{"a": "x"}', "a: "),
        (None, "no answer"),
        ('{"a": 0}', "ZeroDivisionError"),
        ("[" * 9999, "JSON"),
    ],
    ids=lambda value: repr(value)[:20],
)
async def test_an_answer_that_does_not_parse_is_graded_as_text(answer, words):
    async def template():
        got = yield ""
        yield {"score": got.content == got.raw == (answer or ""), "why": got.error}

    run = await play(template, answer, returns=Pair)
    assert run.reward == 1 and words in run.evaluation["why"]


async def test_a_task_group_and_a_context_variable_survive_grading_from_another_connection():
    env, variable = Environment(), contextvars.ContextVar("variable")

    @env.template()
    async def scoped():
        token = variable.set("mine")
        async with anyio.create_task_group() as group, asyncio.timeout(60):
            group.start_soon(anyio.sleep_forever)
            yield "prompt"
            group.cancel_scope.cancel()
        yield variable.get() == "mine"
        variable.reset(token)

    async with served(env) as port:
        first = await port.dial()
        await first.call("tasks.start", id="scoped")
        await first.hang_up()
        assert await (await port.dial()).call("tasks.grade") == {"score": 1.0}


@pytest.mark.parametrize("library", [anyio, asyncio])
async def test_a_background_task_that_fails_while_parked_is_the_reported_cause(library):
    env, gate, events = Environment(), asyncio.Event(), []

    async def crash():
        await gate.wait()
        raise LookupError("the daemon broke")

    @env.template()
    async def scoped():
        try:
            async with anyio.create_task_group() if library is anyio else asyncio.TaskGroup() as group:
                group.start_soon(crash) if library is anyio else group.create_task(crash())
                yield "prompt"
                yield 1
        finally:
            events.append("finally")

    async with served(env) as port:
        wire = await port.dial()
        await wire.call("tasks.start", id="scoped")
        gate.set()
        await eventually(lambda: events)
        error = await wire.error("tasks.grade")
    assert error["data"]["type"] == "LookupError" and "the daemon broke" in error["message"]


async def test_a_template_may_put_its_own_time_limit_on_the_answer():
    env, events = Environment(), []

    @env.template()
    async def timed():
        answer = "too late"
        with anyio.move_on_after(0.01):
            answer = yield "prompt"
        events.append("expired")
        yield {"score": 0, "answer": answer}

    async with served(env) as port:
        wire = await port.dial()
        await wire.call("tasks.start", id="timed")
        await eventually(lambda: events)
        assert await wire.call("tasks.grade", answer="x") == {"score": 0.0, "answer": "too late"}


async def test_cancelling_through_a_task_group_is_not_a_failure():
    env, events = Environment(), []

    @env.template()
    async def scoped():
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(anyio.sleep_forever)
                yield "prompt"
        finally:
            await asyncio.sleep(0.01)
            events.append("finally")

    async with served(env) as port:
        wire = await port.dial()
        await wire.call("tasks.start", id="scoped")
        assert await wire.call("tasks.cancel") == {"cancelled": True}
        assert events == ["finally"]


async def test_code_after_the_score_runs():
    events = []

    async def template():
        try:
            yield ""
            yield 1
            await asyncio.sleep(0.01)
            events.append("after")
        finally:
            await asyncio.sleep(0.01)
            events.append("finally")

    run = await play(template)
    assert (run.reward, run.teardown_error, events) == (1, None, ["after", "finally"])


@pytest.mark.parametrize(
    ("ending", "words"),
    [("raise", "disk"), ("exit", "sys.exit"), ("yield", "third time"), ("hang", "teardown_timeout")],
)
async def test_a_failure_after_the_score_is_reported_and_the_grade_stands(ending, words, monkeypatch):
    monkeypatch.setenv("HUD_TEARDOWN_TIMEOUT", "0.2")

    async def template():
        yield ""
        yield 0.5
        if ending == "yield":
            yield 1
        if ending == "hang":
            await asyncio.Event().wait()
        raise SystemExit if ending == "exit" else OSError("disk")

    run = await play(template)
    assert (run.reward, run.error, run.trace.status) == (0.5, None, "completed")
    assert run.teardown_error.fault == "environment" and words in run.teardown_error.message


async def test_another_client_finds_a_teardown_failure_in_the_grade():
    env = Environment()

    @env.template()
    async def template():
        yield ""
        yield 1
        raise OSError("disk")

    async with served(env) as port:
        wire = await port.dial()
        await wire.call("tasks.start", id="template")
        grade = await wire.call("tasks.grade")
    assert grade["score"] == 1 and grade["teardown_error"]["data"]["type"] == "OSError"


@pytest.mark.parametrize("text", ["x" * 72_000, "x" * 2**20, "語" * 3_000_000], ids=["72KB", "1MiB", "CJK"])
async def test_large_arguments_prompts_and_answers_work(text):
    async def parrot(run):
        run.trace.content = run.prompt_text

    job = await sums().tasks["mirror"](text).run(parrot)
    assert job.reward == 1 and job.runs[0].prompt == text


async def test_past_the_frame_limit_the_error_names_it_and_the_client_stays_usable():
    env, huge = sums(), "語" * (FRAME_LIMIT // 3 + 1)

    @env.template()
    async def verbose():
        yield huge

    async with served(env) as port, connect(port.runtime) as client:
        with pytest.raises(ValueError, match=str(FRAME_LIMIT)):
            await client.start_task("mirror", {"value": huge})
        with pytest.raises(HudProtocolError, match=str(FRAME_LIMIT)):
            await client.start_task("verbose")
        await client.start_task("add", {"a": 1})
        with pytest.raises(ValueError, match=str(FRAME_LIMIT)):
            await client.grade({"answer": huge})
        assert await client.grade({"answer": "2"}) == {"score": 1.0}


async def test_system_turns_and_images_reach_the_agent_as_written():
    class Message(BaseModel):
        role: str
        content: str

    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    blocks = [
        {"type": "text", "text": "Look.", "annotations": None},
        image,
        {"type": "audio", "data": "BB=="},
    ]
    env = Environment()

    @env.template()
    async def chat():
        yield [Message(role="system", content="Be brief."), {"role": "user", "content": blocks}]
        yield 1

    async with served(env) as port, connect(port.runtime) as client, Run(client, "chat", {}) as run:
        assert run.prompt == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": blocks}]
        assert run.prompt_text == "Be brief.\n\nLook."
        kinds = [(message.role, message.content.type) for message in run.prompt_messages]
        assert kinds == [("system", "text"), ("user", "text"), ("user", "image"), ("user", "audio")]
        assert run.prompt_messages[2].content.model_dump() == image
