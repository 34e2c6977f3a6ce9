import json
import sys

from tests.support.programs import ROOT, hud, succeed


def rewards(*arguments):
    result = hud("eval", *arguments, "--json", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    return [run["reward"] for run in json.loads(result.stdout)["runs"]]


def test_the_vault_opens_for_an_agent_that_uses_the_tunnel():
    assert rewards("examples/vault/env.py", "examples/vault/agent.py:Bisect", "--group", "2") == [1.0] * 6


def test_the_vault_stays_shut_for_an_idle_agent():
    assert rewards("examples/vault", "null") == [0.0] * 3


def test_the_verifier_tests_what_the_agent_wrote():
    assert rewards("examples/verifier/env.py", "examples/verifier/agent.py:solve") == [1.0] * 2
    assert rewards("examples/verifier/env.py", "null") == [0.0] * 2


def test_the_caller_gets_a_table_from_an_agent_that_asks():
    assert rewards("examples/conversation/env.py", "examples/conversation/agent.py:host") == [1.0] * 2


def test_warm_gives_a_server_each_and_shared_gives_one():
    lines = succeed(sys.executable, ROOT / "examples/pools/run.py").splitlines()
    assert [line.split()[:5:2] for line in lines] == [
        ["fresh", "1.0", "4"],
        ["warm", "1.0", "4"],
        ["shared", "1.0", "1"],
    ]


def test_the_learners_reward_rises():
    lines = succeed(sys.executable, ROOT / "examples/learner/train.py").splitlines()
    first, *_, last = (float(line.split()[-1]) for line in lines)
    assert first + 0.1 < last > 0.85
