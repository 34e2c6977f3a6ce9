"""What is refused before Ray is even imported, or before any cluster is reached."""

import socket
import threading

import pytest

from hud import HostedRuntime, SubprocessRuntime, Taskset
from hud.eval.common.errors import HostError
from tests.hosted.clusters import VARIABLES
from tests.support.programs import hud


class Holder:
    def __init__(self, value):
        self.value = value

    async def __call__(self, run):
        raise AssertionError("nothing may run")


async def test_an_agent_that_cannot_be_pickled_is_refused(sums):
    with pytest.raises(HostError, match=r"the agent can't be sent to the workers: .*_thread\.lock"):
        await Taskset.from_file(sums).run(Holder(threading.Lock()), HostedRuntime(SubprocessRuntime(sums)))


async def test_an_agent_that_holds_an_unnamed_secret_is_refused_without_showing_it(sums, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-very-secret")
    agent = Holder({"Authorization": "Bearer sk-very-secret"})
    with pytest.raises(HostError, match=r"holds the value of SOME_API_KEY.*--secret SOME_API_KEY") as caught:
        await Taskset.from_file(sums).run(agent, HostedRuntime(SubprocessRuntime(sums)))
    assert "sk-very-secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"provider": "env.py"}, "takes a provider"),
        ({"provider": HostedRuntime()}, "not another of its kind"),
        ({"address": 6379}, "address is text"),
        ({"secrets": ["NO_SUCH_VARIABLE"]}, "NO_SUCH_VARIABLE is not set"),
        ({"secrets": "sk-123"}, "not by its value$"),
        ({"include": ["no-such-folder"]}, "no such file or folder"),
        ({"workers": 0}, "workers must be"),
        ({"per_worker": 1.5}, "per_worker must be"),
        ({"wait_for_nodes": -1}, "wait_for_nodes must be"),
        ({"poll_interval": 5}, "poll_interval"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
        HostedRuntime(**options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--secret", "HOME"], "needs --runtime ray"),
        (["--runtime", "ray+"], "the workers' runtime"),
        (["--runtime", "ray", "--secret", "NO_SUCH_VARIABLE"], "NO_SUCH_VARIABLE is not set"),
        (["--runtime", "ray://127.0.0.1"], "HOST:PORT"),
        (["--runtime", "ray://127.0.0.1:{port}"], "no Ray cluster answers at ray://127.0.0.1:"),
    ],
)
def test_bad_flags_exit_with_2(sums, flags, message):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flags = [flag.format(port=deaf.getsockname()[1]) for flag in flags]
        result = hud("eval", sums, "null", *flags, env=VARIABLES)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert message in result.stderr
