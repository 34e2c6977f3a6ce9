"""Saving how a rollout stands in one of its turns, and bringing another rollout of its row to that."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from hud._async.deadline import deadlines_paused
from hud._async.tasks import in_thread
from hud.agents.run import Run
from hud.agents.session import TaskSession
from hud.clients.artifacts import download, upload
from hud.clients.client import used_capabilities
from hud.protocol.errors import HudProtocolError, ReplayError
from hud.protocol.manifest import FILES
from hud.sandbox.saving.pack import Pack


@dataclass(frozen=True)
class Moment:
    """A rollout in one of its turns.

    Attributes:
        prompt: A digest of what the template gave for that turn.
        answer: The agent's answer, as it is sent.
        files: Those of its sandboxes, unless it has none, or they are restored in another way.
    """

    prompt: str
    answer: Any = None
    files: Pack | None = None

    @classmethod
    def of(cls, prompt: object, answer: object) -> "Moment":
        """Make one without files."""
        try:
            return cls(digest_of(prompt), to_jsonable_python(answer))
        except (ValueError, PydanticSerializationError):  # The template is given none in its place.
            return cls(digest_of(prompt))


def digest_of(value: object) -> str:
    """Give a digest of data that has crossed the wire."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def has_sandboxes(session: TaskSession) -> bool:
    """Whether its server has any whose files it can save."""
    return FILES in session.client.manifest.features


def check_use(run: Run, session: TaskSession, covered: list[str]) -> None:
    """Raise `ReplayError` if the agent has used a capability that is not among these."""
    if run.taken_over:
        raise ReplayError("a person took over its desktop")
    if others := sorted(used_capabilities(session.client) - set(covered)):
        raise ReplayError(f"its agent used {others[0]!r}, whose state is not in the files of a sandbox")


async def save_files(run: Run, session: TaskSession) -> Pack | None:
    """Fetch the files of its sandboxes, or raise `ReplayError` if those are not all that it has changed."""
    if not has_sandboxes(session):
        check_use(run, session, [])
        return None
    pack = Pack()
    saved = await _call(session, "files.save")
    check_use(run, session, saved["capabilities"])
    await download(session.client, saved["size"], pack.file)
    return await in_thread(pack.load)


async def restore(moment: Moment, run: Run, session: TaskSession, *, has_files_already: bool = False) -> None:
    """Bring a rollout whose turn has just begun to that moment, or raise `ReplayError`."""
    if digest_of(session.asked.get("prompt")) != moment.prompt:
        which = f" for turn {session.turn}" if session.turn > 1 else ""
        raise ReplayError(f"its template gave another prompt{which} when it was run again")
    if not has_files_already and (moment.files is not None) != has_sandboxes(session):
        raise ReplayError("its environment has gained or lost a sandbox whose files can be saved")
    if moment.files:
        with deadlines_paused():
            await upload(session.client, moment.files.reader())
            await _call(session, "files.restore")
    run.trace.content = moment.answer


async def _call(session: TaskSession, method: str) -> dict[str, Any]:
    try:
        return await session.channel.call(method)
    except HudProtocolError as error:
        if error.data.get("type") != ReplayError.__name__:
            raise
        raise ReplayError(error.message.removeprefix(f"{ReplayError.__name__}: ")) from None
