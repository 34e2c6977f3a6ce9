import json

from tests.support.programs import ROOT, hud


def rewards(*arguments):
    result = hud("eval", *arguments, "--json", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    return [run["reward"] for run in json.loads(result.stdout)["runs"]]


def test_the_vault_opens_for_an_agent_that_uses_the_tunnel():
    assert rewards("examples/vault/env.py", "examples/vault/agent.py:Bisect", "--group", "2") == [1.0] * 6


def test_the_vault_stays_shut_for_an_idle_agent():
    assert rewards("examples/vault", "null") == [0.0] * 3
