"""The sample in the guide to training."""

import itertools
import sys

from tests.support.manual import save_samples
from tests.support.models import ChatServer
from tests.support.programs import succeed


def test_a_step_of_rl(tmp_path):
    for page in ("docs/reference/environments.md", "docs/guides/training.md"):
        save_samples(page, tmp_path)
    answers = itertools.chain(["1"], itertools.repeat("no"))
    with ChatServer(lambda seen: next(answers) if seen.prompt == "0+1" else "no", key=None) as server:
        printed = succeed(sys.executable, "step.py", server.url, cwd=tmp_path)
    advantages = sorted(float(line.split()[1]) for line in printed.splitlines())
    assert advantages == [-0.25] * 3 + [0] * 8 + [0.75]
