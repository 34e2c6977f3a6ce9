"""Keeping what a rollout has left at the end of each turn, so that it can be graded again."""

import json
from typing import Any

from hud._async.deadline import deadlines_paused
from hud.agents.run import Run, live_state
from hud.agents.session import TaskSession
from hud.agents.trace import Step
from hud.eval.rollouts.moments import Moment, digest_of, save_files
from hud.protocol.errors import HudProtocolError, ReplayError
from hud.protocol.kept_files import SAVED_FILES
from hud.sandbox.saving.pack import Pack


async def keep_turn(run: Run, session: TaskSession) -> None:
    """Record the turn that has just ended, or why it can't be graded again. That never costs the reward."""
    live, moment = live_state(run), Moment.of(session.asked.get("prompt"), run.trace.content)
    saved: dict[str, Any] = {"prompt": moment.prompt, "answer": moment.answer}
    saved["answer_digest"] = digest_of(moment.answer)
    try:
        if live.incident:
            incident = getattr(live.incident, "message", live.incident)
            raise ReplayError(f"its agent passed a limit, or broke its sandbox: {incident}")
        with deadlines_paused():
            if pack := await save_files(run, session):
                _check_still(pack)
                assert live.keep_files is not None
                await live.keep_files(pack)
                saved |= {"manifest": digest_of(pack.manifest), **_figures(pack)}
    except (ReplayError, HudProtocolError) as error:
        saved["refusal"] = str(error)
    except OSError as error:
        if isinstance(error, ConnectionError):
            raise
        saved["refusal"] = f"its files could not be kept: {error}"
    run.record(Step(source="system", extra={SAVED_FILES: saved}))


def manifest_text(pack: Pack) -> bytes:
    """Give the manifest as it is stored, under the digest that its step has."""
    return json.dumps(pack.manifest, sort_keys=True).encode()


def is_saved_turn(step: Step) -> bool:
    return step.source == "system" and SAVED_FILES in step.extra


def _check_still(pack: Pack) -> None:
    for sandbox in pack.manifest["sandboxes"].values():
        if sandbox["live_state"]:
            raise ReplayError(
                f"its turn left a process or memory that files can't keep: {sandbox['live_state']}"
            )


def _figures(pack: Pack) -> dict[str, int]:
    return {"files": len(pack.spans), "bytes": sum(size for _, size in pack.spans.values())}
