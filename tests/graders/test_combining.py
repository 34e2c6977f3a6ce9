import asyncio
import sys

import pytest

from hud.graders import Grader, SubScore, combine, combine_all, combine_any
from tests.support.programs import succeed


def part(value, weight=1, name="part"):
    return SubScore(name=name, value=value, weight=weight)


async def later(value):
    await asyncio.sleep(0)
    return value


class Echo(Grader):
    @classmethod
    async def compute_score(cls, result, **kwargs):
        return result


async def test_positive_weights_are_scaled_and_negative_ones_are_penalties():
    first = part(1, 3, "a")
    result = await combine(first, later(part(0, 1, "b")), part(1, -0.25, "c"), part(1, 0, "d"))
    assert result.reward == 0.5
    assert [(s.name, s.weight) for s in result.subscores] == [
        ("a", 0.75),
        ("b", 0.25),
        ("c", -0.25),
        ("d", 0),
    ]
    assert first.weight == 3


async def test_a_penalty_may_take_the_reward_below_zero():
    assert (await combine(part(0), part(1, -0.5))).reward == -0.5


async def test_full_marks_are_exactly_one():
    for count in range(1, 60):
        assert (await combine(*(part(1, 0.1) for _ in range(count)))).reward == 1


async def test_repeated_names_are_numbered():
    result = await combine(part(1, name="a"), part(1, name="a"), part(1, name="a-1"))
    assert [s.name for s in result.subscores] == ["a-2", "a-3", "a-1"]


async def test_items_run_together():
    barrier = asyncio.Barrier(2)

    async def meet():
        return part(await barrier.wait())

    assert (await combine(meet(), meet())).reward == 0.5


@pytest.mark.parametrize("ending", [KeyError, TypeError, asyncio.CancelledError])
async def test_when_one_item_fails_the_rest_end_first(ending):
    steps = []

    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            steps.append(await later("cleaned up"))

    async def fail():
        if ending is KeyError:
            raise KeyError("answer")
        if ending is asyncio.CancelledError:
            combining.cancel()
            await asyncio.Event().wait()

    combining = asyncio.create_task(combine(slow(), fail()))
    with pytest.raises(ending):
        await combining
    assert steps == ["cleaned up"]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "at least one subscore"),
        ([part(1, 0)], "needs a subscore with a positive weight"),
        ([part(1, -1)], "needs a subscore with a positive weight"),
        ([1.0], r"not 1.0; write SubScore\("),
        ([[part(1)]], r"unpack it with \*"),
    ],
)
async def test_what_has_no_mean_is_refused(items, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await combine(*items)


def test_any_is_the_best_and_all_is_the_worst():
    parts = [part(0.25, name="a"), part(0.75, name="b")]
    assert combine_any(0.5, parts) == SubScore(name="any", value=0.75, weight=0.5, children=parts)
    assert combine_all(2, iter(parts), name="both") == SubScore(
        name="both", value=0.25, weight=2, children=parts
    )
    with pytest.raises(ValueError, match=r"combine_all\(\) needs at least one"):
        combine_all(1, [])


async def test_a_grader_gives_a_number_a_pair_or_a_subscore():
    async def graded(*leading, result):
        score = await Echo.grade(*leading, result=result)
        del score.info["_parameters"]
        return score

    assert await graded(2, result=True) == SubScore("Echo", 1, 2, info={})
    assert (await graded(1, result=(0.5, {"why": "half"}))).info == {"why": "half"}
    inner = SubScore(name="inner", value=0.5, weight=9, children=[part(1)], info={"a": 1})
    assert await graded(2, "outer", result=inner) == inner.model_copy(update={"name": "outer", "weight": 2})


async def test_a_graders_arguments_are_recorded_without_secrets_or_bulk(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "from-a-variable")
    given = {
        "pair": (1, None),
        "api_key": "x",
        "options": {"headers": {"Authorization": "Bearer abcdefgh"}},
        "urls": ["https://me:hunter22@shop.example"],
        "command": "login from-a-variable",
        "client": object(),
        "answer": "a" * 100_000,
        "number": 10**5000,
    }
    assert (await Echo.grade(1, result=1, **given)).info["_parameters"] == {
        "result": 1,
        "pair": [1, None],
        "api_key": "[redacted:api_key]",
        "options": {"headers": {"Authorization": "[redacted:options.headers.Authorization]"}},
        "urls": ["https://me:[redacted:parameters.urls.0]@shop.example"],
        "command": "login [redacted:SHOP_TOKEN]",
        "client": "<object>",
        "answer": "<long str>",
        "number": "<long int>",
    }


def test_metadata_is_a_subscores_info_and_a_summary_leaves_that_out():
    score = SubScore(name="a", value=0.5, metadata={"x": 1}, children=[SubScore("b", 1, info={"y": 2})])
    assert score.info == score.metadata == score.model_dump()["info"] == {"x": 1}
    child = {"name": "b", "weight": 1, "value": 1, "children": None}
    assert score.to_summary() == {"name": "a", "weight": 1, "value": 0.5, "children": [child]}
    with pytest.raises(ValueError, match="give one"):
        SubScore(name="a", value=1, info={"x": 1}, metadata={"y": 2})


@pytest.mark.parametrize("result", [None, 2, float("nan"), "1", (1, "why")])
async def test_a_grader_that_gives_no_score_is_named(result):
    with pytest.raises(ValueError, match=r"Echo\.compute_score gave"):
        await Echo.grade(1, result=result)


async def test_a_grader_must_define_its_score():
    with pytest.raises(NotImplementedError, match="must define"):
        await Grader.grade(1)


def test_importing_the_package_loads_no_grader():
    script = "import sys, hud.graders; print(*sorted(m for m in sys.modules if m.startswith('hud.graders.')))"
    assert succeed(sys.executable, "-c", script).split() == []
