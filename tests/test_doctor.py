"""`hud doctor`, on this machine and with parts of it taken away."""

import json
import socket

import pytest

from hud.agents.api_keys import KEY_VARIABLES
from tests.native.machine import as_ordinary_user, require_cgroups
from tests.support.programs import HUD, require_program, run, succeed, unavailable

NO_KEYS = {name: "" for names in KEY_VARIABLES.values() for name in names}


@pytest.fixture(autouse=True)
def _own_engine_and_keys(tmp_path, monkeypatch):
    for name, value in {**NO_KEYS, "DOCKER_HOST": f"unix://{tmp_path}/absent"}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def silent_engine(tmp_path, monkeypatch):
    """The path of a socket that only its owner may use, and that never answers."""
    monkeypatch.chdir(tmp_path)  # The whole path may be too long to bind.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("engine")
        (tmp_path / "engine").chmod(0o600)
        listener.listen()
        yield tmp_path / "engine"


def doctor(*arguments, **variables):
    result = run(*HUD, "doctor", *arguments, env={name: str(it) for name, it in variables.items()})
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def abilities(**variables):
    return json.loads(doctor("--json", **variables))["abilities"]


def lack(ability):
    assert ability["available"] is False, ability
    return ability["fix"]


def test_a_machine_with_everything_lacks_nothing_and_keeps_nothing(tmp_path, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST")
    require_cgroups()
    for program in ("bwrap", "chromium", "Xtigervnc", "openbox", "slirp4netns", "buildah", "docker"):
        require_program(program, install="make programs")
    if (engine := run("docker", "version", "--format", "{{.Server.Version}}")).returncode:
        unavailable(f"there is no Docker engine: {engine.stderr}")
    found = abilities(TMPDIR=tmp_path, HUD_CACHE_DIR=tmp_path / "new/cache")
    lacking = {name for name, it in found.items() if not it["available"]} - {"extra trl"}
    assert lacking == {"claude key", "gemini key", "openai key"}, found
    assert engine.stdout.strip() in found["docker"]["detail"]
    assert found["browser"]["detail"].endswith(", isolated")
    assert list(tmp_path.iterdir()) == []


def test_each_missing_program_has_its_fix_under_it(tmp_path):
    lines = doctor(PATH=tmp_path).splitlines()
    column = lines[0].index("a workspace")
    rows = [line for line in lines if not line.startswith(" ")]
    assert {line[column - 5 : column] for line in rows} == {"yes  ", "no   "}
    for name, fix in [
        ("workspace isolation", "apt-get install bubblewrap"),
        ("browser", "apt-get install chromium"),
        ("desktop", "apt-get install tigervnc-standalone-server"),
        ("docker", "start one, or set DOCKER_HOST"),
        ("claude key", "set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN"),
    ]:
        (at,) = (at for at, line in enumerate(lines) if line[:column].split() == [*name.split(), "no"])
        assert lines[at + 1].startswith(" " * column) and fix in lines[at + 1]
    assert any("apt-get install openbox" in line for line in lines)


def test_a_bubblewrap_that_is_installed_and_refused_is_a_lack():
    require_program("bwrap", install="apt-get install bubblewrap")
    # The limit holds only inside this new namespace.
    limited = ["unshare", "--user", "--map-root-user", "sh", "-c"]
    limited += ['echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"', "sh"]
    if run(*limited, "true").returncode:
        unavailable("user namespaces can't be made here")
    found = json.loads(succeed(*limited, *HUD, "doctor", "--json"))["abilities"]
    assert "bwrap: " in lack(found["workspace isolation"])
    for name in ("workspace isolation", "native sandboxes"):
        assert "user.max_user_namespaces" in lack(found[name])


def test_keys_are_named_and_never_shown():
    output = doctor("--json", ANTHROPIC_AUTH_TOKEN="Zq7-Zq7-Zq7", OPENAI_API_KEY="Zq7é", GEMINI_API_KEY=" ")
    found = json.loads(output)["abilities"]
    assert found["claude key"] == {"available": True, "detail": "ANTHROPIC_AUTH_TOKEN is set", "fix": None}
    assert "characters that no key has" in lack(found["openai key"])
    assert "set GOOGLE_API_KEY or GEMINI_API_KEY" in lack(found["gemini key"])
    assert "Zq7" not in output


def test_the_docker_context_is_followed(tmp_path):
    found = abilities(DOCKER_HOST="", DOCKER_CONTEXT="elsewhere", DOCKER_CONFIG=tmp_path)
    assert "there is no context 'elsewhere'" in lack(found["docker"])


def test_what_hangs_or_breaks_hides_nothing_else(silent_engine, write, tmp_path):
    write("added-1.dist-info/METADATA", "Name: added\nVersion: 1\n")
    write("added-1.dist-info/entry_points.txt", "[hud.doctor]\nadded = added:CHECKS\nlost = lost:CHECKS\n")
    write(
        "added.py",
        """
        import asyncio, threading

        async def raises():
            raise ValueError("oops")

        async def blocks():
            await asyncio.to_thread(threading.Event().wait)

        CHECKS = {"raises": raises, "blocks": blocks}
        """,
    )
    found = abilities(DOCKER_HOST=f"unix://{silent_engine}", PYTHONPATH=tmp_path)
    assert f"{silent_engine} did not answer within" in lack(found["docker"])
    assert lack(found["raises"]) == "ValueError: oops" and "No module named 'lost'" in lack(found["lost"])
    assert lack(found["blocks"]) and "did not end" in found["blocks"]["detail"]
    assert found["extra workspace"]["available"]


def test_an_ordinary_user_is_told_what_to_ask_for(silent_engine, tmp_path):
    home = tmp_path / "home"
    variables = {"DOCKER_HOST": f"unix://{silent_engine}"}
    result = as_ordinary_user(home, "doctor", "--json", has_ids=False, variables=variables)
    assert (result.returncode, result.stderr) == (0, "")
    found = json.loads(result.stdout)["abilities"]
    assert "add this user to the group that owns the socket" in lack(found["docker"])
    assert "systemd-run --user --scope" in lack(found["limits"])
    assert "usermod --add-subuids" in lack(found["native users"])
    assert found["workspace isolation"]["available"] and found["native sandboxes"]["available"], found
    assert list(home.iterdir()) == []
