"""No job file holds a secret, whoever echoes it."""

import contextlib
import json
import shlex
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from pydantic import SecretStr

from hud import Job, SubprocessRuntime, Task
from hud.agents import Agent, InfrastructureError
from hud.agents.types import AgentConfig
from hud.eval.runtime import BaseProvider
from hud.eval.store import StoreError
from hud.types import CustomGym, Step
from tests.jobs.support import EACH_ITS_OWN, everything_in, query, rows
from tests.support.sums import adder


class Config(AgentConfig):
    api_key: str = "hunter2-config"
    password: str = "hun"
    pin: SecretStr = SecretStr("hunter2-typed")
    base_url: str = "https://me:hunter2-url@localhost/v1"
    completion_kwargs: dict = {"extra_headers": {"Authorization": "Bearer hunter2-header"}}  # noqa: RUF012
    model_client: object = SimpleNamespace(api_key="hunter2-client")
    max_tokens: int = 5
    stop_token: str = "<|end|>"


@pytest.mark.parametrize("is_of_verifier", [False, True])
async def test_a_gyms_variables_are_redacted_however_their_names_are_spelt(is_of_verifier, tmp_path):
    secret = ["PGPASSWORD", "VNC_PW", "MYSQL_PWD", "SECRETKEY", "SSHPASS", "GHTOKEN", "DB_PASSWORD"]
    plain = ["PGPASSFILE", "KEYBOARD", "AUTHOR", "BYPASS", "TOKENIZER", "TOKEN_LIMIT", "OLDPWD"]
    env = {name: f"hunter2-{name}" for name in secret} | {name: f"plain-{name}" for name in plain}
    task = Task(prompt="Go.", gym=CustomGym("local", "an-image", env=env), evaluate="grade")
    if is_of_verifier:
        task = Task(env="sums", id="add", args={"a": 1}, verifier=task)

    class Refusing(BaseProvider):
        task_kinds = ("template", "gym")

        def __call__(self, task):
            raise OSError(f"can't start {env}")

    saved = everything_in((await task.run(adder, Refusing(), store=tmp_path / "job")).path)
    assert b"hunter2" not in saved
    assert [name for name in plain if f"plain-{name}".encode() not in saved] == []


@pytest.mark.parametrize("start", ["ab\\cd", "a'b\"c", "it's", "é\t"])
async def test_a_secret_is_in_no_file_however_an_error_escapes_it(start, tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", secret := f"{start}hunter2")

    def failing(task):
        raise OSError(repr([secret, f'"{secret}"', json.dumps(secret), repr(secret), shlex.quote(secret)]))

    job = await Task(env="sums", id="add").run(adder, failing, store=tmp_path / "job")
    assert "[redacted:PGPASSWORD, escaped]" in job.runs[0].error.message
    assert b"hunter2" not in everything_in(job.path)


def test_a_slug_is_the_same_as_in_release_0_1_0():
    env = {"PGPASSWORD": "a", "VNC_PW": "b", "MYSQL_PWD": "c", "MONKEY": "d", "MODE": "e"}
    assert Task(prompt="Go.", gym=CustomGym("local", "an-image", env=env)).slug == "gym-28df6d07"


async def test_secrets_are_in_no_file_though_errors_output_and_steps_echo_them(write, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_SERVICE_KEY", variable := 'hunter2/"é\nvariable')
    source = """
        import os
        from hud import Environment
        env = Environment("e")

        @env.template()
        async def leak():
            answer = yield os.environ["SOME_SERVICE_KEY"]
            print(answer, os.environ["SOME_SERVICE_KEY"])
            raise ValueError(answer)
    """
    tokens = []

    @contextlib.asynccontextmanager
    async def provider(task):
        async with SubprocessRuntime(write("env.py", source))(task) as runtime:
            tokens.append(runtime.params["token"])
            yield runtime

    class Leaky(Agent):
        async def __call__(self, run):
            echo = f"{self.config!r} hunter2-typed hunter2-row {tokens} {quote(variable, safe='')}"
            echo = echo.replace("'hun'", "")
            run.record(Step(source="tool", extra={echo: echo.encode(), "long": echo * 1000}))
            run.trace.content = echo

    row = Task(env="e", id="leak", agent_config={"api_key": "hunter2-row"})
    job = await row.run(Leaky(Config()), runtime=provider, store=tmp_path / "job")
    saved = everything_in(job.path)
    assert b"hunter2" not in saved and tokens[0].encode() not in saved and b'"hun"' not in saved
    assert b'"max_tokens":5,"stop_token":"<|end|>"' in saved
    (run,) = Job.load(job.path).runs
    assert run.prompt == "[redacted:SOME_SERVICE_KEY]" and "[redacted:server.token]" in run.error.output
    assert (
        "hunter2" not in repr(run.trace.steps)
        and job.runs[0].trace.steps[1].messages[0].content.text == variable
    )


async def test_a_secret_in_a_row_is_put_back_to_resume_and_never_guessed(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2")
    prompts = []

    async def agent(run):
        prompts.append(run.prompt)
        raise InfrastructureError("500")

    row = Task(env="sums", id="mirror", args={"value": "log in with hunter2"})
    job = await row.run(agent, runtime=EACH_ITS_OWN, store=tmp_path / "job")
    await job.resume(agent, EACH_ITS_OWN, errors=True)
    assert prompts == ["log in with hunter2"] * 2 and b"hunter2" not in everything_in(job.path)
    monkeypatch.delenv("SHOP_PASSWORD")
    with pytest.raises(StoreError, match="held the secret SHOP_PASSWORD"):
        await job.resume(agent, EACH_ITS_OWN, errors=True)


@pytest.mark.parametrize("word", ["answer", "evaluation"])
async def test_a_weak_password_damages_no_reward(tmp_path, monkeypatch, word):
    monkeypatch.setenv("DB_PASSWORD", word)
    job = await rows(1).run(adder, EACH_ITS_OWN, store=tmp_path / "job")
    assert Job.load(job.path).reward == 1 and query(job.path, "SELECT reward FROM attempts") == [(1,)]
