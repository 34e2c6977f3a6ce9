"""`run_args` mean what they mean to `docker run`."""

import pytest

from hud import DockerRuntime
from hud.eval.docker.containers.run_args import parse_run_args
from tests.containers.engines import Gateway
from tests.support.engine import base_image
from tests.support.programs import succeed


def assert_within(ours, theirs, path=""):
    if isinstance(ours, dict):
        for key, value in ours.items():
            assert_within(value, theirs.get(key, 0), f"{path}.{key}")
    elif isinstance(ours, list) and ours and isinstance(ours[0], dict):
        for mine, its in zip(ours, theirs, strict=True):
            assert_within(mine, its, path)
    else:
        assert ours == theirs, path


def test_the_request_is_the_one_that_the_docker_command_sends(scope, write, tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "from the host")
    variables = write("vars", '\ufeff# a comment\r\n\r\n  QUOTED="a b"\r\nPASSED\r\nEQUALS=a=b # c\r\n')
    arguments = [
        *("-e", "A=1", "--env=B=x=y", "-ePASSED", "--env-file", variables, "-u", "1000:1000", "-w=/tmp"),
        *("-m", "1.5g", "--memory-swap", "-1", "--memory-reservation=512MiB", "--shm-size", "65536k"),
        *(
            "--cpus",
            "0.5",
            "--cpuset-cpus",
            "0",
            "-c",
            "512",
            "--pids-limit",
            "99",
            "--ulimit",
            "nofile=64:128",
        ),
        *("-v", f"{tmp_path}:/data:ro", "-v", "/anonymous", "--tmpfs", "/scratch:size=1m,exec"),
        *(
            "--mount",
            f"type=bind,src={tmp_path},dst=/b,readonly",
            "--mount",
            "type=tmpfs,target=/t,tmpfs-size=1m",
        ),
        *("--cap-add", "CAP_SYS_PTRACE", "--cap-drop", "CAP_NET_RAW", "--security-opt", "label=disable"),
        *("--device", "/dev/null:/dev/nothing:r", "--gpus", '"device=0,1"', "--gpus", "all", "--gpus=2"),
        *("--add-host", "db:127.0.0.2", "--dns", "127.0.0.3", "-h", "box", "--net", "bridge"),
        *("-p", "127.0.0.1::80", "-p", "127.0.0.1:5353:53/udp", "--sysctl", "net.ipv4.ip_forward=0"),
        *("--read-only", "--init=false", "--ipc", "private", "--group-add", "audio", "--entrypoint", "true"),
        *("--log-driver", "json-file", "--log-opt", "max-size=1m", "--no-healthcheck", "--rm"),
        *("--label", f"hud.scope={scope.name}"),
    ]
    with Gateway() as gateway:
        made = succeed("docker", "--host", gateway.host, "create", *arguments, base_image())
        scope.docker("rm", "--volumes", made.strip())
        (theirs,) = gateway.creations()
    ours = parse_run_args(arguments)
    assert sorted(ours.pop("Env")) == sorted(theirs["Env"])  # The command sends them in no fixed order.
    assert_within(ours, theirs)


def test_what_a_shell_would_have_done_is_done(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/me")
    host = parse_run_args(["-v", "./a:/a", "-v", "~/b:/b", "-v", "c:/c", "--gpus", "device=0,1"])[
        "HostConfig"
    ]
    assert host["Binds"] == [f"{tmp_path}/a:/a", "/home/me/b:/b", "c:/c"]
    assert host["DeviceRequests"][0]["DeviceIDs"] == ["0", "1"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--memroy", "1g"], "--memroy in run_args; did you mean '--memory'"),
        (["--memory 1g"], "an item of its own"),
        (["--memory"], "--memory in run_args needs a value"),
        (["-m", "lots"], "--memory in run_args: a size is like"),
        (["--cpus", "inf"], "--cpus"),
        (["--network=host"], "control port would be open"),
        (["--network", "none"], "can't be published"),
        (["-P"], "--publish-all"),
        (["-it"], "--interactive"),
        (["--name", "x"], "--name"),
        (["--pull", "always"], "only missing"),
        (["--mount", "type=bind,src=/a"], "needs a target"),
        (["--env-file", "/no/such/file"], "/no/such/file"),
        (["-e", "A", "secret"], "follows no flag"),
        ("--memory 1g", "is a list"),
    ],
)
def test_what_cant_be_honoured_is_refused_by_name(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words) as caught:
        DockerRuntime("any", run_args=arguments)
    assert "secret" not in str(caught.value)
