"""Accounts in PostgreSQL, which the agent changes through a tool. The database is a sidecar."""

import os

import psycopg

from hud import Environment

env = Environment(name="ledger")

OPENING = {"rent": 900, "food": 300, "savings": 50}
# It fails on a database that another rollout has used.
SCHEMA = """
CREATE TABLE accounts (name text PRIMARY KEY, balance integer NOT NULL CHECK (balance >= 0));
CREATE ROLE agent LOGIN;
GRANT SELECT, UPDATE ON accounts TO agent;
"""


def connect(**options):
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, **options)


@env.tool
def sql(statement: str) -> str:
    """Run SQL on the table accounts(name, balance)."""
    with connect(user="agent") as database:
        cursor = database.execute(statement)
        return str(cursor.fetchall() if cursor.description else cursor.statusmessage)


@env.template(description="Move money between two accounts.")
async def transfer(amount: int, source: str, target: str):
    with connect() as database:
        database.execute(SCHEMA)
        database.cursor().executemany("INSERT INTO accounts VALUES (%s, %s)", OPENING.items())

    yield f"Move {amount} from the account {source} to the account {target}."

    with connect() as database:
        # A statement of the agent's that still runs could hold a lock for ever.
        database.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'agent'")
        balances = dict(database.execute("SELECT name, balance FROM accounts"))
    yield balances == OPENING | {source: OPENING[source] - amount, target: OPENING[target] + amount}
