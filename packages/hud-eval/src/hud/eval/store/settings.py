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
from hud.environment.loading.environments import declaring_file
from hud.environment.template import template_of
from hud.eval.common.digests import differing, source_digests
from hud.eval.providers.base import name_of
from hud.eval.providers.router import Router
from hud.eval.scheduling.scheduler import Scheduler
from hud.eval.store.errors import StoreError
from hud.eval.store.sources import describe_source, locate
from hud.protocol.task import Task

Settings = dict[str, Any]

_URL_VARIABLES = ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OPENAI_BASE_URL")
_URL = re.compile(r"(?:\w+://)?(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)")


def describe(
    scheduler: Scheduler, sources: Iterable[Path], command: Settings | None, folder: Path
) -> Settings:
    """The settings of one execution."""
    router, replays = scheduler.router, scheduler.replays
    return {
        "agent": (replays and replays.agent) or describe_agent(scheduler.agent),
        "placement": {"name": name_of(router.provider)} | without_secrets(router.describe()),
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
        **({"keep_files": True} if scheduler.keep_files else {}),
        **({"video": True} if scheduler.video else {}),
        **({"replays": replays.record} if replays else {}),
    }


def check_resumable(*batches: Settings) -> None:
    """Raise `StoreError` if a batch repeats other rollouts. Run afresh, its own would get wrong rewards."""
    for replays in filter(None, (it.get("replays") for it in batches)):
        if first := replays.get("regrade"):
            raise StoreError(f"this job is a regrade, so it can't be resumed; run: hud regrade {first}")
        raise StoreError("this job has branches of a snapshot, which is not stored, so it can't be resumed")


def describe_agent(agent: object) -> Settings:
    config = without_secrets(getattr(agent, "config", None))
    return {"name": name_of(agent), "config": config if isinstance(config, dict) else {}}


def sources_of(router: Router, tasks: Iterable[Task] = ()) -> list[Path]:
    """The files that the provider serves, or failing that, those that the rows' templates came from."""
    if served := _served_by(router):
        return served
    return sorted({file for it in set(map(template_of, tasks)) if it and (file := declaring_file(it))})


def sources_now(settings: Settings, router: Router, folder: Path) -> list[Path]:
    """The files that stand for the recorded sources, now that the job is resumed with this provider."""
    recorded, served = [locate(source, folder) for source in settings["sources"]], _served_by(router)
    return served if served and len(recorded) in (0, len(served)) else recorded


def changes(settings: Settings, agent: object, sources: list[Path]) -> Iterator[str]:
    """Say what differs from the recorded settings in a way that could change a reward."""
    for recorded, source in zip(settings["sources"], sources, strict=False):
        if files := differing(recorded["files"], source_digests(source)):
            yield f"the environment has changed since the job began ({files}), at {source}"
    # An agent that raises for want of its key would be graded, and score 0.
    if unset := [name for name in settings.get("api_keys", ()) if not os.environ.get(name)]:
        yield f"{', '.join(unset)} was set when the job ran, and is not now"
    yield from _server_changes(settings, agent)
    was, is_now = agent_label(settings["agent"]), agent_label(describe_agent(agent))
    if was != is_now:
        yield f"the agent was {was}, and is now {is_now}"


def agent_label(agent: Settings) -> str:
    model = agent["config"].get("model")
    return str(agent["name"]) if model in (None, "unknown") else f"{agent['name']} ({model})"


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


def _served_by(router: Router) -> list[Path]:
    return [Path(file).absolute() for file in router.source_files()]
