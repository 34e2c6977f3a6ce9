"""What a template yields, as the results of `tasks.start` and `tasks.grade`."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from hud._advice import warn_once
from hud.environment.arguments import first_problem
from hud.environment.turn import Turn
from hud.protocol.grade import InvalidScoreError, score_in, to_score
from hud.protocol.results import EvaluationResult, SubScore
from hud.transport.frames import encode

Result = dict[str, Any]

_SURELY_FITS = 1_000_000
_LONG_ID = "0" * 64
_NO_REWARD = "an EvaluationResult without reward= scores 0, whatever else it holds; combine() computes one"


def start_result(prompt: object) -> Result:
    """Turn a template's first yield into the result of `tasks.start`."""
    if isinstance(prompt, Turn):
        limit = {"turn_timeout": prompt.timeout_seconds} if prompt.timeout_seconds else {}
        return _fitting(start_result(prompt.prompt) | limit)
    if type(prompt) is str and len(prompt) < _SURELY_FITS:
        return {"prompt": prompt}
    result = prompt if isinstance(prompt, Mapping) and "prompt" in prompt else {"prompt": prompt}
    as_json: Result = to_jsonable_python(result, by_alias=True)
    return _fitting(_finite(as_json))


def turn_result(turn: Turn) -> Result:
    """Turn a later prompt into a result of `tasks.grade`, which has no score."""
    return _fitting({"next_turn": start_result(turn) | {"fresh": bool(turn.fresh)}})


def grade_result(value: object, additions: Result) -> Result:
    """Turn a template's last yield into the result of `tasks.grade`.

    An invalid score raises. Everything else is made to fit JSON or left out, so that it can't cost the
    reward.
    """
    if type(value) in (bool, float, int) and not additions:
        return {"score": to_score(value)}
    if isinstance(value, EvaluationResult):
        result = additions | dict(value)
        result["score"] = result.pop("reward")
        has_news = value.model_extra or any(part.value for part in value.subscores or ())
        if has_news and not value.isError and "reward" not in value.model_fields_set:
            warn_once(_NO_REWARD)
    elif isinstance(value, Mapping):
        result = additions | dict(value)
        if result.get("is_error") is True:
            result.setdefault("isError", True)
    else:
        result = additions | {"score": value}
    result["score"] = 0.0 if result.get("isError") and "score" not in result else score_in(result)
    if result.get("subscores") is not None:
        result["subscores"] = [_subscore(part) for part in result["subscores"]]
    try:
        return _fitting(_lenient(result))
    except ValueError as error:
        kept = {"score": result["score"], "isError": bool(result.get("isError"))}
        return kept | {"content": f"the grade's details were left out: {error}"}


def _fitting(result: Result) -> Result:
    encode(id=_LONG_ID, result=result)
    return result


def _subscore(part: object) -> dict[str, Any]:
    try:
        return dict(SubScore.model_validate(part))
    except ValidationError as error:
        raise InvalidScoreError(f"bad subscore {part!r:.200}: {first_problem(error)}") from None


def _lenient(value: Any, ancestors: tuple[int, ...] = ()) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if id(value) in ancestors or len(ancestors) > 64:
        return "[nested too deeply]"
    ancestors = (*ancestors, id(value))
    if isinstance(value, Mapping | BaseModel):
        return {str(key): _lenient(member, ancestors) for key, member in dict(value).items()}
    if isinstance(value, list | tuple):
        return [_lenient(member, ancestors) for member in value]
    try:
        return _finite(to_jsonable_python(value.tolist() if hasattr(value, "tolist") else value))
    except Exception:
        return repr(value)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_finite(member) for member in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
