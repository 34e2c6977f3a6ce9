"""Turning a command's AGENT argument and `-c` options into an agent."""

import inspect
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from hud._command_errors import BadInput
from hud._names import import_name
from hud.agents.base import Agent, AgentFunction
from hud.agents.create import ADAPTERS, adapter_for
from hud.agents.run import Run
from hud.agents.types import problem_in
from hud.environment.loading.errors import loading
from hud.environment.loading.sources import import_source
from hud.eval.rollouts.checks import check_agent, check_row
from hud.eval.task_files import Rows
from hud.eval.task_files.rows import summarise
from hud.protocol.errors import UnusableAgentError, suggest

logger = logging.getLogger("hud.eval")


class NullAgent(Agent):
    """An agent that does nothing. A task that rewards it is broken."""

    async def __call__(self, run: Run) -> None:
        pass


def load_agent(spec: str, config: Mapping[str, Any]) -> AgentFunction:
    """Make the agent that AGENT names: a model, `null`, `oracle` or FILE.py:NAME, or raise `BadInput`."""
    if _is_a_model(spec):
        return _model_agent(spec, config)
    if spec == "oracle":
        from hud.eval.kinds.harbor.oracle import OracleAgent

        agent: AgentFunction = OracleAgent()
    else:
        agent = NullAgent() if spec == "null" else _from_file(spec)
    if config:
        _configure(agent, spec, config)
    return agent


def check_overrides(agent: AgentFunction, rows: Rows) -> None:
    """Refuse the rows whose `agent_config` this agent can't follow."""
    problems = []
    for task in rows.tasks:
        try:
            check_row(task, agent)
        except ValueError as error:
            problems.append(f"{rows.places.get(task.slug, task.slug)}: {error}")
    if problems:
        raise BadInput(summarise(problems))


def config_of_full(spec: str) -> dict[str, Any]:
    """Return the config that `--full` stands for, which gives a model 100 steps as in the original SDK."""
    return {"max_steps": 100} if _is_a_model(spec) else {}


def parse_config(pairs: Sequence[str], shorthands: Sequence[tuple[str, object]] = ()) -> dict[str, Any]:
    """Parse `KEY=VALUE` pairs, and add what flags such as `--model` set. A key's last value counts."""
    config: dict[str, Any] = {}
    for key, value in [*map(_parse_pair, pairs), *shorthands]:
        if config.get(key, value) != value:
            if key == "model":
                raise BadInput(
                    f"a job has one model, but both {config[key]} and {value} are named; "
                    "run a job for each, and then `hud jobs compare`"
                )
            logger.warning("The agent's %s is set more than once, and only one value counts.", key)
        config[key] = value
    return config


def _parse_pair(pair: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`. The value is JSON if it parses as that, and otherwise text."""
    key, equals, text = pair.partition("=")
    if not (key and equals):
        raise BadInput(f"-c takes KEY=VALUE, not {pair!r}")
    try:
        return key, json.loads(text)
    except ValueError:
        return key, text


def _is_a_model(spec: str) -> bool:
    return ":" not in spec and adapter_for(spec) is not None


def _model_agent(spec: str, config: Mapping[str, Any]) -> Agent:
    adapter = adapter_for(spec) or spec
    if spec != adapter and config.get("model", spec) != spec:
        raise BadInput(f"AGENT names the model {spec}, but so does --model: {config['model']}")
    try:
        kind = import_name(*ADAPTERS[adapter])
        agent: Agent = kind(**({} if spec == adapter else {"model": spec}) | dict(config))
    except ValidationError as error:
        raise BadInput(f"the config of {adapter}: {problem_in(error)}") from None
    except (UnusableAgentError, ImportError, TypeError, ValueError) as error:
        raise BadInput(str(error)) from None
    return agent


def _from_file(spec: str) -> Any:
    file, _, name = spec.rpartition(":")
    if not file.lower().endswith(".py") or not name:
        raise BadInput(
            f"AGENT is {', '.join(ADAPTERS)}, null, oracle, or FILE.py:NAME for an agent of your own, "
            f"not {spec!r}; name a model with -m"
        )
    with loading(file):
        names = vars(import_source(file)[0])
        if name not in names:
            own = [key for key, value in names.items() if callable(value) and not key.startswith("_")]
            raise BadInput(f"{file} has no {name!r}; {suggest(name, own)}")
        agent = names[name]() if inspect.isclass(names[name]) else names[name]
    try:
        check_agent(agent)
    except TypeError as error:
        raise BadInput(f"{spec}: {error}") from None
    return agent


def _configure(agent: Any, spec: str, config: Mapping[str, Any]) -> None:
    current = getattr(agent, "config", None)
    if not isinstance(current, BaseModel):
        raise BadInput(f"{spec} has no config, so {', '.join(config)} can't be set")
    fields = type(current).model_fields
    for key in config.keys() - fields.keys():
        raise BadInput(f"the config of {spec} has no {key!r}; {suggest(key, fields)}")
    try:
        agent.config = type(current).model_validate({**dict(current), **config})
    except ValidationError as error:
        raise BadInput(f"the config of {spec}: {problem_in(error)}") from None
