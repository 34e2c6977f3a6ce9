"""Mistakes that are refused before anything runs, since every rollout would repeat them."""

import difflib
import inspect

from hud._signature import signature_of
from hud.agents.base import Agent
from hud.eval.common.checks import check_seconds
from hud.eval.kinds.rows import check_environments
from hud.protocol.task import Task

_TIME_LIMITS = {"timeout_seconds", "tool_timeout_seconds", "request_timeout_seconds"}


def check_row(task: object, agent: object = None) -> None:
    """Raise for a row that no provider could run, or whose `agent_config` this agent can't follow."""
    if not isinstance(task, Task):
        raise TypeError(f"expected a Task, not {task!r}; calling a template with its arguments gives one")
    if task.verifier and task.verifier.verifier:
        raise ValueError(f"the verifier of {task.slug} has a verifier of its own; a row can have one")
    check_environments(task)
    if task.agent_config:
        for key in task.agent_config.keys() - _TIME_LIMITS:
            if key == "timeout" or difflib.get_close_matches(key, ["timeout_seconds"], cutoff=0.8):
                raise ValueError(f"agent_config of {task.slug} has {key!r}; did you mean 'timeout_seconds'?")
        check_seconds(f"timeout_seconds of {task.slug}", task.agent_config.get("timeout_seconds"))
        if isinstance(agent, Agent):
            try:
                agent._check_overrides(task.agent_config)  # noqa: SLF001
            except ValueError as error:
                raise ValueError(f"agent_config of {task.slug}: {error}") from None


def check_agent(agent: object) -> None:
    """Raise `TypeError` unless `agent` can be called with a run."""
    if inspect.isclass(agent):
        raise TypeError(f"pass an instance of the agent, as in {agent.__name__}()")
    if not callable(agent):
        raise TypeError(f"an agent is an async callable of one run, not {agent!r}")
    for function in (agent, type(agent).__call__):
        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"the agent {agent!r} must not yield; its answer goes in run.trace.content")
    try:
        signature_of(agent).bind("run")
    except TypeError:
        raise TypeError(f"the agent {agent!r} must take exactly one argument, the run") from None
    except ValueError:  # A built-in has no signature to check.
        pass
