"""From the files that a task's tests write to one reward."""

import json
import math
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TypeAlias

from hud.protocol.grade import InvalidScoreError

Rewards: TypeAlias = dict[str, float]

FILES = ("reward.json", "reward.txt")
_KEY = "reward"
_MAX_BYTES = 1024**2


def read_rewards(folder: Path) -> Rewards:
    """Read reward.json, or else reward.txt. Raise `InvalidScoreError` if there is no reward in it."""
    if not (file := next((folder / name for name in FILES if (folder / name).exists()), None)):
        raise InvalidScoreError(f"the tests wrote neither {' nor '.join(FILES)}")
    text = file.read_bytes() if file.is_file() and file.stat().st_size <= _MAX_BYTES else b""
    try:
        given = json.loads(text) if file.suffix == ".json" else {_KEY: float(text)}
        if isinstance(given, dict) and given and all(map(math.isfinite, given.values())):
            return {name: float(value) for name, value in given.items()}
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    wanted = "an object of names to finite numbers" if file.suffix == ".json" else "one finite number"
    raise InvalidScoreError(
        f"{file.name} must hold {wanted}, not {reprlib.repr(text.decode(errors='replace'))}"
    )


def reward_of(rewards: Rewards) -> float:
    """Give the key `reward`, or else the mean of the keys."""
    return rewards[_KEY] if _KEY in rewards else fmean(rewards.values())


def mean_of(steps: Sequence[Rewards]) -> Rewards:
    """Give each key's mean over the steps. A step that lacks a key has 0 for it."""
    names = dict.fromkeys(name for rewards in steps for name in rewards)
    return {name: fmean(rewards.get(name, 0) for rewards in steps) for name in names}


def is_enough(rewards: Rewards, least: float | Mapping[str, float] | None) -> bool:
    """Whether a step has reached its `min_reward`, which is for the key `reward` unless it names keys."""
    wanted = {} if least is None else least if isinstance(least, Mapping) else {_KEY: least}
    return all(rewards.get(name, -math.inf) >= value for name, value in wanted.items())
