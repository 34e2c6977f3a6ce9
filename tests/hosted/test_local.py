"""The cluster that is started when none is named."""

import json
import os
import re

from hud import Job
from tests.hosted.clusters import VARIABLES
from tests.support.programs import HUD, ROOT, hud, succeed, uv


def test_the_guides_job_runs_on_a_local_cluster_that_listens_only_on_loopback(sums, write, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    write("prompts/greeting.txt", "hello")
    write("arithmetic.py", "def total(text): return sum(map(int, text.split('+')))")
    write(
        "agent.py",
        """
        import os, pathlib, psutil
        import arithmetic

        GREETING = (pathlib.Path(__file__).parent / "prompts/greeting.txt").read_text()

        async def solve(run):
            node = psutil.Process().parent().parent()
            family = node.children(recursive=True)
            sockets = [it for member in family if "forking" not in str(member.cmdline())
                       for it in member.net_connections()]
            assert {it.laddr.ip for it in sockets} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
            assert not any("dashboard.py" in word for member in node.children() for word in member.cmdline())
            assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
            assert os.environ["MY_API_KEY"] == "a-named-key" and "OTHER_API_KEY" not in os.environ
            assert GREETING == "hello" and "hud-worker-" in __file__
            run.trace.content = str(arithmetic.total(run.prompt_text))
        """,
    )
    command = re.search(
        r"^hud (eval .* --runtime ray .*)$", (ROOT / "docs/guides/scaling.md").read_text(), re.M
    )[1]
    keys = {"MY_API_KEY": "a-named-key", "OTHER_API_KEY": "an-unnamed-key"}
    token = {"RAY_AUTH_TOKEN": VARIABLES["RAY_AUTH_TOKEN"]}
    result = hud(*command.split(), "--max-concurrent", 1, "--json", cwd=sums.parent, env=keys | token)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert [(run["reward"], run["error"]) for run in report["runs"]] == [(1, None)] * 3
    assert os.listdir(os.environ["HUD_JOBS_DIR"]) == [report["job_id"]]


def test_a_batch_keeps_each_reward_and_each_failure_with_its_own_row(write, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    write(
        "env.py",
        """
        from hud import Environment

        env = Environment("outcomes")

        @env.template()
        async def outcome(kind: str):
            answer = yield kind
            assert kind != "the grader raises", "a broken grader"
            yield float(answer)

        kinds = ["right", "wrong", "the agent raises", "the grader raises", "the worker dies"]
        tasks = [outcome(kind) for kind in kinds]
        """,
    )
    write(
        "agent.py",
        """
        import os

        async def solve(run):
            run.trace.content = {"right": "1", "wrong": "0"}.get(run.prompt_text, "0.5")
            if run.prompt_text == "the agent raises":
                raise KeyError("on purpose")
            if run.prompt_text == "the worker dies":
                os._exit(1)
        """,
    )
    # One at a time, so that the worker takes no other rollout with it.
    flags = ["--runtime", "ray", "--max-concurrent", 1, "--json"]
    token = {"RAY_AUTH_TOKEN": VARIABLES["RAY_AUTH_TOKEN"]}
    result = hud("eval", "env.py", "agent.py:solve", *flags, cwd=tmp_path, env=token)
    assert result.returncode == 1, result.stderr
    runs = json.loads(result.stdout)["runs"]
    assert [(run["reward"], run["error"] and run["error"]["fault"]) for run in runs] == [
        (1, None),
        (0, None),
        (0.5, "agent"),
        (None, "environment"),
        (None, "infrastructure"),
    ]
    assert [run.reward for run in Job.load("latest").runs] == [1, 0, 0.5, None, None]


def test_under_uv_run_ray_uploads_nothing_of_its_own(sums, write, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    write(
        "agent.py",
        """
        import ray

        async def solve(run):
            run.trace.content = sorted(ray.get_runtime_context().runtime_env)
        """,
    )
    command = [uv(), "run", "--no-project", *HUD, "eval", "env.py", "agent.py:solve", "--runtime", "ray"]
    token = {"RAY_AUTH_TOKEN": VARIABLES["RAY_AUTH_TOKEN"]}
    output = succeed(*command, "--limit", 1, "--json", cwd=sums.parent, env=token)
    assert json.loads(output)["runs"][0]["answer"] == ["env_vars"]
