"""Mistakes that are refused before anything runs, since every rollout would repeat them."""

import difflib
import inspect

from hud.agents.base import Agent
from hud.eval.runtime.default import check_named_places
from hud.eval.timeouts import check_seconds
from hud.protocol.runtime import Runtime
from hud.protocol.task import Task


def check_row(task: object, agent: object = None) -> None:
    if not isinstance(task, Task):
        raise TypeError(f"expected a Task, not {task!r}; calling a template with its arguments gives one")
    if task.verifier and task.verifier.verifier:
        raise ValueError(f"the verifier of {task.slug} has a verifier of its own; a row can have one")
    check_named_places(task)
    if task.agent_config:
        for key in task.agent_config.keys() - {"timeout_seconds"}:
            if key == "timeout" or difflib.get_close_matches(key, ["timeout_seconds"], cutoff=0.8):
                raise ValueError(f"agent_config of {task.slug} has {key!r}; did you mean 'timeout_seconds'?")
        check_seconds(f"timeout_seconds of {task.slug}", task.agent_config.get("timeout_seconds"))
        if isinstance(agent, Agent):
            try:
                agent._check_overrides(task.agent_config)
            except ValueError as error:
                raise ValueError(f"agent_config of {task.slug}: {error}") from None


def check_agent(agent: object) -> None:
    if inspect.isclass(agent):
        raise TypeError(f"pass an instance of the agent, as in {agent.__name__}()")
    if not callable(agent):
        raise TypeError(f"an agent is an async callable of one run, not {agent!r}")
    for function in (agent, type(agent).__call__):
        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"the agent {agent!r} must not yield; its answer goes in run.trace.content")
    try:
        inspect.signature(agent).bind("run")
    except TypeError:
        raise TypeError(f"the agent {agent!r} must take exactly one argument, the run") from None
    except ValueError:  # A built-in has no signature to check.
        pass


def check_provider(provider: object) -> None:
    if not callable(provider) or inspect.isclass(provider):
        raise TypeError(f"runtime= takes a provider, such as SubprocessRuntime('env.py'), not {provider!r}")


def check_place(place: object) -> None:
    if not isinstance(place, Runtime):
        raise TypeError(f"a provider must yield a Runtime, not {place!r}")


def check_count(name: str, count: object, least: int = 1) -> None:
    if isinstance(count, bool) or not isinstance(count, int) or count < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {count!r}")
