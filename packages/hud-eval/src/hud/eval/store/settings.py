"""What a job records of how it was run, and what may not differ when it is resumed."""

import hashlib
import os
import platform
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import hud
from hud._secrets import without_secrets
from hud.environment.env import Environment
from hud.environment.loading.environments import declaring_file
from hud.environment.template import template_of
from hud.eval.scheduling.scheduler import Scheduler
from hud.eval.store.sources import describe_source, digests, locate
from hud.protocol.runtime import Provider
from hud.protocol.task import Task

Settings = dict[str, Any]

_PLACEMENT = ("source", "env", "url", "image", "image_id", "config", "runtime_config")
_URL_VARIABLES = ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OPENAI_BASE_URL")
_URL = re.compile(r"(?:\w+://)?(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)")


def describe(
    scheduler: Scheduler, sources: Iterable[Path], command: Settings | None, folder: Path
) -> Settings:
    provider = scheduler.provider
    return {
        "agent": describe_agent(scheduler.agent),
        "placement": {
            "name": _name_of(provider),
            **({"provider": _name_of(vars(provider)["provider"])} if _has(provider, "provider") else {}),
            **{key: without_secrets(vars(provider)[key]) for key in _PLACEMENT if _has(provider, key)},
        },
        "max_concurrent": scheduler.max_concurrent,
        "retries": scheduler.retries,
        "budget": scheduler.budget.usd,
        "token_budget": scheduler.budget.tokens,
        "timeouts": asdict(scheduler.timeouts),
        "sources": [describe_source(source, folder) for source in sources],
        "versions": {
            "hud": hud.__version__,
            "python": platform.python_version(),
            "system": platform.system(),
        },
        "api_keys": _api_keys(),
        "base_urls": _base_urls(),
        "command": command,
    }


def describe_agent(agent: object) -> Settings:
    config = without_secrets(getattr(agent, "config", None))
    return {"name": _name_of(agent), "config": config if isinstance(config, dict) else {}}


def sources_of(provider: Provider, tasks: Iterable[Task] = ()) -> list[Path]:
    """What the provider serves, or failing that, the files that the rows' templates came from."""
    source = getattr(provider, "source", None)
    if isinstance(source, Path):
        return [source]
    templates = source.tasks.values() if isinstance(source, Environment) else set(map(template_of, tasks))
    return sorted({file for template in templates if template and (file := declaring_file(template))})


def sources_now(settings: Settings, provider: Provider, folder: Path) -> list[Path]:
    recorded = [locate(source, folder) for source in settings["sources"]]
    served = getattr(provider, "source", None)
    return [served] if isinstance(served, Path) and len(recorded) < 2 else recorded


def changes(settings: Settings, agent: object, sources: list[Path]) -> Iterator[str]:
    for recorded, source in zip(settings["sources"], sources, strict=False):
        before, now = recorded["files"], digests(source)
        if files := sorted(name for name in {*before, *now} if before.get(name) != now.get(name)):
            yield f"the environment has changed since the job began ({', '.join(files)}), at {source}"
    # An agent that raises for want of its key would be graded, and score 0.
    if unset := [name for name in settings.get("api_keys", ()) if not os.environ.get(name)]:
        yield f"{', '.join(unset)} was set when the job ran, and is not now"
    yield from _server_changes(settings, agent)
    was, is_now = agent_label(settings["agent"]), agent_label(describe_agent(agent))
    if was != is_now:
        yield f"the agent was {was}, and is now {is_now}"


def agent_label(agent: Settings) -> str:
    model = agent["config"].get("model")
    return str(agent["name"]) + f" ({model})" * (model not in (None, "unknown"))


def _api_keys() -> list[str]:
    return sorted(name for name, value in os.environ.items() if value and name.upper().endswith("API_KEY"))


def _base_urls() -> Settings:
    """A URL may hold a secret anywhere but in its host, so its path is kept only as a digest."""
    urls = {name: _URL.match(url) for name in _URL_VARIABLES if (url := os.environ.get(name))}
    return {
        name: {"host": url["host"], "path": hashlib.sha256(os.fsencode(url["path"].rstrip("/"))).hexdigest()}
        for name, url in urls.items()
        if url
    }


def _server_changes(settings: Settings, agent: object) -> Iterator[str]:
    """Judges and wrapped agents read these variables too, so each counts unless the agent overrides it."""
    now = _base_urls()
    before = settings.get("base_urls", now)
    has_own_url = describe_agent(agent)["config"].get("base_url")
    overridden = getattr(agent, "_URL_VARIABLE", None) if has_own_url else None
    for name in _URL_VARIABLES:
        if name != overridden and before.get(name) != now.get(name):
            was, is_now = (f"at {it[name]['host']}" if name in it else "unset" for it in (before, now))
            is_now = "another path" if was == is_now else is_now
            yield f"{name} was {was} when the job ran, and is now {is_now}"


def _name_of(value: object) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def _has(provider: object, key: str) -> bool:
    return getattr(provider, "__dict__", {}).get(key) is not None
