"""Harbor 0.26.0 gives each sample the rewards that test_trials.py holds us to."""

from statistics import fmean

import pytest

from tests.harbor.peer import harbor
from tests.harbor.tasks import SAMPLES

pytestmark = [pytest.mark.slow, pytest.mark.docker, pytest.mark.timeout(1500)]


def reward_in(trial):
    rewards = (trial.get("verifier_result") or {}).get("rewards")
    return rewards.get("reward", fmean(rewards.values())) if rewards else None


@pytest.mark.parametrize(("position", "agent"), [(0, "oracle"), (1, "nop")])
def test_harbor_gives_the_same_rewards(position, agent, tmp_path):
    for name, sample in SAMPLES.items():
        sample.write(tmp_path / "tasks" / name)
    trials = harbor(tmp_path / "tasks", agent, tmp_path, "-n", "4")
    expected = {name: sample.rewards[position] for name, sample in SAMPLES.items()}
    assert {trial["task_name"]: reward_in(trial) for trial in trials} == expected
