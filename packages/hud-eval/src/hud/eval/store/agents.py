"""Which agents and models a stored job's results came from."""

import sqlite3
from pathlib import Path

from hud.eval.store.database import snapshot

_AGENTS = (
    "SELECT id, json_extract(settings, '$.agent.name'), json_extract(settings, '$.agent.config.model') "
    "FROM executions"
)


def agents_and_models_in(folder: Path) -> tuple[list[str], list[str]]:
    """Return the names of the agents, and those of the models. A job that was resumed may have several.

    A rollout's model is the one in its row's `agent_config`, or else in the agent's config. Where neither
    names one, the models are those that the agent's steps record.
    """
    agents, models = [], []
    with snapshot(folder) as db:
        # Some text that a job can hold, such as a lone surrogate, is not UTF-8 once SQLite has unescaped it.
        db.text_factory = lambda data: data.decode(errors="replace")
        executions = db.execute(
            f"{_AGENTS} WHERE id IN (SELECT execution FROM attempts WHERE state = 'final') ORDER BY id"
        ).fetchall()
        for execution, agent, model in executions or db.execute(f"{_AGENTS} ORDER BY id DESC LIMIT 1"):
            agents.append(str(agent))
            for of_row in _models_of_rows(db, execution) or [None]:
                named = of_row or model
                models += [str(named)] if _is_named(named) else _models_in_steps(db, execution)
    return list(dict.fromkeys(agents)), list(dict.fromkeys(models))


def _models_of_rows(db: sqlite3.Connection, execution: int) -> list[object]:
    """Return the models that the rows with a result name, with None for the rows that name none."""
    rows = db.execute(
        "SELECT DISTINCT json_extract(row, '$.agent_config.model') FROM tasks WHERE first_slot IN "
        "(SELECT task FROM attempts WHERE execution = ? AND state = 'final')",
        (execution,),
    )
    return [model for (model,) in rows]


def _models_in_steps(db: sqlite3.Connection, execution: int) -> list[str]:
    # `instr` spares the parsing of steps that have no model, which are most of them.
    rows = db.execute(
        "SELECT DISTINCT json_extract(step, '$.model') FROM attempts JOIN steps ON attempt = attempts.id "
        "WHERE execution = ? AND state = 'final' AND instr(step, '\"model\":\"') "
        "AND json_extract(step, '$.source') = 'agent'",
        (execution,),
    )
    return sorted(str(model) for (model,) in rows if _is_named(model))


def _is_named(model: object) -> bool:
    return model not in (None, "", "unknown")
