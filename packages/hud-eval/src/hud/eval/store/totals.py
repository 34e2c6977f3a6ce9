"""Sums over a stored job's attempts, without making runs of them."""

from pathlib import Path

from pydantic_core import from_json

from hud.agents.outcome import may_be_the_agents
from hud.agents.steps import Usage
from hud.eval.analysis.spending import Spending
from hud.eval.store.database import snapshot

_UNREPORTED = (
    "state != 'final' AND "
    "(state != 'retried' OR slot NOT IN (SELECT slot FROM attempts WHERE state = 'final'))"
)


def spending_in(folder: Path, *, unfinished_only: bool = False) -> Spending:
    """Add up the spending of every attempt, or only of those that are running or were cut short."""
    with snapshot(folder) as db:
        # Most of the time goes on parsing, which `instr` spares a job that used no model.
        rows = db.execute(
            "SELECT json_extract(outcome, '$.usage') FROM attempts "
            f"WHERE {_UNREPORTED if unfinished_only else 1} AND instr(outcome, '\"usage\"')"
        )
        return Spending.of(_usage(text) for (text,) in rows if text)


def taken_over_in(folder: Path) -> int:
    """How many graded runs a person had a hand in."""
    with snapshot(folder) as db:
        (number,) = db.execute(
            "SELECT count(reward) FROM attempts WHERE state = 'final' "
            "AND instr(outcome, '\"taken_over\"') AND json_extract(outcome, '$.taken_over')"
        ).fetchone()
        return int(number)


def after_agent_in(folder: Path) -> int:
    """How many runs failed after the agent."""
    names = ("phase", "fault", "type", "after_agent")
    columns = ", ".join(f"json_extract(outcome, '$.error.{name}')" for name in names)
    with snapshot(folder) as db:
        kinds = db.execute(
            f"SELECT count(*), {columns} FROM attempts WHERE state = 'final' "
            "AND instr(outcome, '\"fault\"') GROUP BY 2, 3, 4, 5"
        ).fetchall()
    return sum(
        number
        for number, phase, fault, kind, stored in kinds
        if (may_be_the_agents(phase, fault, kind) if stored is None else stored)
    )


def _usage(text: str) -> Usage:
    # Validation is the quicker way to build one, but refuses a later release's fields.
    try:
        return Usage.model_validate_json(text)
    except ValueError:
        return Usage.model_construct(**from_json(text))
