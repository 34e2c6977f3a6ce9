"""The names that code written for the original imports."""

import sys

import pytest

from hud import Taskset
from hud.settings import settings
from tests.support.programs import run, succeed


def test_settings_come_from_the_variables(monkeypatch):
    script = "from hud.settings import settings as s\n"
    script += "print(s.api_key, s.file_tracking_enabled, 'abc-key' in repr(s))"
    variables = {"HUD_API_KEY": "abc-key", "HUD_FILE_TRACKING_ENABLED": "False"}
    for name in variables:
        monkeypatch.delenv(name, raising=False)
    assert succeed(sys.executable, "-c", script) == "None True False\n"
    assert succeed(sys.executable, "-c", script, env=variables) == "abc-key False False\n"


def test_another_setting_is_refused_by_name():
    with pytest.raises(AttributeError, match="'hud_gateway_url' is not provided"):
        _ = settings.hud_gateway_url
    with pytest.raises(AttributeError, match="openai_api_key"):
        settings.openai_api_key = "unused"


@pytest.mark.parametrize(
    ("code", "name", "advice"),
    [
        ("from hud.train import TrainingClient", "hud.train", "hud.eval.training"),
        ("from hud.agents.robot import Adapter", "hud.agents.robot", "add_capability"),
        ("import hud; hud.gym.make", "hud.gym", "Task(prompt="),
        ("from hud.gym import make", "hud.gym", "Task(prompt="),
        ("from hud import run_job", "run_job", "Taskset(name, tasks).run"),
        ("from hud import TaskSet", "TaskSet", "use Taskset"),
        ("from hud import load_taskset", "load_taskset", "Taskset.from_file"),
    ],
)
def test_a_name_that_is_not_provided_says_what_to_use(code, name, advice):
    message = run(sys.executable, "-c", code).stderr.splitlines()[-1]
    assert message.startswith(f"ImportError: {name} belongs to the original") and advice in message


def test_a_hosted_taskset_says_what_to_use():
    with pytest.raises(NotImplementedError, match=r"Taskset\.from_api .* use Taskset\.from_file"):
        Taskset.from_api("name")
