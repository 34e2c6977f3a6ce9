"""Making one score of several."""

import asyncio
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence

from hud._async.tasks import cancel_and_join
from hud.protocol.results import EvaluationResult, SubScore


async def combine(*items: SubScore | Awaitable[SubScore]) -> EvaluationResult:
    """Combine subscores into one reward: their weighted mean, less any penalties.

    Args:
        *items: Subscores, or awaitables of them, which are awaited together. If one raises, the rest are
            cancelled and its error is raised.

    Returns:
        A result whose subscores are copies, with the positive weights scaled to sum to 1. A negative weight
        is not scaled, so the reward can be below 0.

    Raises:
        TypeError: An item is not a subscore.
        ValueError: No item has a positive weight.
    """
    parts = _named_apart(await _gather(items), "combine")
    total = math.fsum(part.weight for part in parts if part.weight > 0)
    if not total:
        weights = {part.name: part.weight for part in parts}
        raise ValueError(f"combine() needs a subscore with a positive weight, but the weights are {weights}")
    # Divided last, so that full marks are exactly 1.
    earned = math.fsum(part.weight * part.value for part in parts if part.weight > 0) / total
    penalty = math.fsum(part.weight * part.value for part in parts if part.weight < 0)
    for part in parts:
        if part.weight > 0:
            part.weight /= total
    return EvaluationResult(reward=earned + penalty, subscores=parts)


def combine_any(weight: float, subscores: Iterable[SubScore], *, name: str = "any") -> SubScore:
    """Return a subscore with the highest value among `subscores`, which become its children.

    Args:
        weight: The new subscore's weight.
        subscores: The alternatives. Their own weights are ignored.
        name: The new subscore's name.

    Raises:
        TypeError: An item is not a subscore.
        ValueError: There are none.
    """
    children = _named_apart(subscores, "combine_any")
    return SubScore(name=name, weight=weight, value=max(part.value for part in children), children=children)


def combine_all(weight: float, subscores: Iterable[SubScore], *, name: str = "all") -> SubScore:
    """Return a subscore with the lowest value among `subscores`, which become its children.

    The arguments and errors are those of `combine_any`.
    """
    children = _named_apart(subscores, "combine_all")
    return SubScore(name=name, weight=weight, value=min(part.value for part in children), children=children)


async def _gather(items: Sequence[object]) -> list[object]:
    # By identity, since a coroutine that is given twice can be awaited only once.
    awaitables = {id(item): item for item in items if inspect.isawaitable(item)}
    tasks = {key: asyncio.ensure_future(item) for key, item in awaitables.items()}
    try:
        for item in items:
            if id(item) not in tasks:
                _checked(item, "combine")
        pending = set(tasks.values())
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks.values():
                if task in done:
                    _checked(task.result(), "combine")
    finally:
        await cancel_and_join(*tasks.values())
    return [tasks[id(item)].result() if id(item) in tasks else item for item in items]


def _named_apart(items: Iterable[object], caller: str) -> list[SubScore]:
    """Copy the subscores and number any repeated name, since reports look them up by name."""
    parts = [_checked(item, caller).model_copy() for item in items]
    if not parts:
        raise ValueError(f"{caller}() needs at least one subscore")
    counts = Counter(part.name for part in parts)
    for name in [name for name, count in counts.items() if count > 1]:
        unused = (new for number in itertools.count(1) if (new := f"{name}-{number}") not in counts)
        for part in parts:
            if part.name == name:
                part.name = next(unused)
    return parts


def _checked(item: object, caller: str) -> SubScore:
    if isinstance(item, SubScore):
        return item
    if inspect.isawaitable(item):
        advice = "await it first"
    elif isinstance(item, list | tuple):
        advice = "unpack it with *"
    else:
        advice = "write SubScore(name=…, value=…)"
    raise TypeError(f"{caller}() takes subscores, not {item!r:.100}; {advice}")
