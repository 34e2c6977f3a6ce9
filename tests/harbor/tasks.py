"""Small Harbor tasks, one for each feature. Each has the rewards of the oracle and of an idle agent.

None is a run with no reward. test_peer.py has Harbor itself confirm these.
"""

import textwrap
from dataclasses import dataclass, field

from tests.support.engine import base_image
from tests.support.images import cached_image

REWARD = "/logs/verifier/reward.txt"


def script(text):
    return f"#!/bin/bash\n{textwrap.dedent(text)}\n"


def passes_if(condition):
    return script(f"if {condition}; then echo 1; else echo 0; fi > {REWARD}")


@dataclass
class Sample:
    """`toml` follows a line that names the image, so its first keys are those of `[environment]`."""

    solve: str | None = "touch /tmp/done"
    test: str | None = passes_if("test -e /tmp/done")
    toml: str = ""
    top: str = ""
    files: dict = field(default_factory=dict)
    steps: str = ""
    rewards: tuple = (1, 0)

    def write(self, folder):
        image = cached_image("harbor", base_image(), self.steps) if self.steps else base_image()
        toml = f'{self.top}\n[environment]\ndocker_image = "{image}"\n{textwrap.dedent(self.toml)}'
        files = {"task.toml": toml, "instruction.md": "Do it.\n", "tests/test.sh": self.test}
        files |= {"solution/solve.sh": self.solve and script(self.solve), **self.files}
        (folder / "environment").mkdir(parents=True)
        for name, text in files.items():
            if text is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(textwrap.dedent(text).replace("IMAGE", image))
        return folder


def writes(name, text):
    return script(f"test -e /tmp/done && echo '{text}' > /logs/verifier/{name}")


def step(name, solve, test):
    files = {"instruction.md": f"Do {name}.", "solution/solve.sh": script(solve), "tests/test.sh": test}
    return {f"steps/{name}/{path}": text for path, text in files.items()}


def stepped(toml, top="", rewards=(1, 0)):
    """The oracle earns 1, 0.5 and 0.75."""
    files = {"instruction.md": None, "tests/shared": "1", "steps/two/workdir/setup.sh": "echo 0.5 > half"}
    files |= step("one", "touch one", passes_if("test -e one -a -e /tests/shared -a ! -e half"))
    files |= step(
        "two", "test ! -e /tests/test.sh && cp half two", script(f"cat two > {REWARD} || echo 0 > {REWARD}")
    )
    files |= step(
        "three", "touch three", script(f"test -e three && echo 0.75 > {REWARD} || echo 0 > {REWARD}")
    )
    return Sample(None, None, f'workdir = "/srv"\n{textwrap.dedent(toml)}', top, files, rewards=rewards)


STEPS = '[[steps]]\nname = "one"\n{}\n[[steps]]\nname = "two"\n{}\n[[steps]]\nname = "three"'
SERVE = "python3 -m http.server 8000"
GET = "python3 -c 'import urllib.request as it; print(it.urlopen(\"http://{}\").read().decode())'"
SERVING = f"nohup {SERVE} >/dev/null 2>&1 & until {GET.format('127.0.0.1:8000')} >&2; do sleep 0.1; done"
SIDECAR = f"""
    services:
      main:
        environment: [FROM=compose]
        depends_on:
          web: {{condition: service_healthy}}
      web:
        image: IMAGE
        command: sh -c 'echo hello > /srv/page; cd /srv; exec {SERVE} 2> /tmp/log'
        healthcheck:
          test: [CMD, python3, -c, "import socket; socket.create_connection(('127.0.0.1', 8000))"]
          interval: 1s
          retries: 60
"""

SAMPLES = {
    "plain": Sample(
        top='version = "1.0"\nunknown = 3\n[metadata]\ndifficulty = "easy"',
        toml='memory = "1G"\nstorage = "2G"',
    ),
    "no-shebang": Sample(
        test=f"test -e /tmp/done && echo ' 1.5 ' > {REWARD} || echo -1 > {REWARD}; exit 9", rewards=(1.5, -1)
    ),
    "json": Sample(
        test=writes("reward.json", '{"style": 0, "reward": 0.5}') + f"echo 0 > {REWARD}", rewards=(0.5, 0)
    ),
    "json-keys": Sample(test=writes("reward.json", '{"a": true, "b": 0.5}'), rewards=(0.75, None)),
    "bad-reward": Sample(test=writes("reward.json", '{"a": "1"}'), rewards=(None, None)),
    "planted-reward": Sample(f"echo 1 > {REWARD}", script("true"), rewards=(None, None)),
    "failed-solution": Sample("touch /tmp/done; exit 3"),
    "slow-agent": Sample("touch /tmp/done; sleep 600", toml="[agent]\ntimeout_sec = 5"),
    "slow-tests": Sample(
        test=passes_if("true") + "sleep 600", toml="[verifier]\ntimeout_sec = 2", rewards=(None, None)
    ),
    "users": Sample(
        'echo "$(id -un) $PWD $ALL $OWN $DEBIAN_FRONTEND $(cat given)" > /tmp/done',
        passes_if(
            '[ "$(cat /tmp/done), $(id -un) $OWN" = '
            '"nobody /srv all solver noninteractive 7, daemon tester" ]'
        ),
        """
        workdir = "/srv"
        env = {ALL = "${NOT_SET_HERE:-all}"}
        [agent]
        user = "nobody"
        [solution]
        env = {OWN = "solver"}
        [verifier]
        user = "daemon"
        env = {OWN = "tester"}
        """,
        files={"environment/given": "7"},
    ),
    "server": Sample(
        f"cd /tmp; echo up > page; nohup {SERVE} >/dev/null 2>&1 & "
        f"until {GET.format('127.0.0.1:8000')}; do sleep 0.1; done",
        passes_if(
            f"{GET.format('127.0.0.1:8000/page')} | grep -q up && grep -qa 'http[.]server' /proc/*/cmdline"
        ),
    ),
    "left-process": Sample(
        "touch done; nohup sleep 600 >/dev/null 2>&1 &", passes_if("test -e done"), steps="WORKDIR /app"
    ),
    "new-workdir": Sample(
        "cd /; rm -r /app; mkdir /app; touch /app/done", passes_if("test -e done"), steps="WORKDIR /app"
    ),
    "slow-server": Sample(
        f"cd /tmp; touch page; {SERVE}",
        passes_if(GET.format("127.0.0.1:8000/page")),
        "[agent]\ntimeout_sec = 10",
    ),
    "entrypoint": Sample(
        "cp /tmp/ready /tmp/done",
        toml='[environment.healthcheck]\ncommand = "test -e /tmp/ready"\ninterval_sec = 0.5\nretries = 60',
        steps='ENTRYPOINT ["sh", "-c", "(sleep 1; touch /tmp/ready) & exec \\"$@\\"", "-"]\nCMD ["false"]',
    ),
    "unhealthy": Sample(
        toml='[environment.healthcheck]\ncommand = "false"\ninterval_sec = 0.1', rewards=(None, None)
    ),
    "images-tests": Sample(
        test=passes_if("test -e /tests/own -a -e /tmp/done"), steps="RUN mkdir /tests && touch /tests/own"
    ),
    "sidecar": Sample(
        f"{GET.format('web:8000/page')} > /tmp/done",
        passes_if('grep -q hello /tmp/done && [ "$FROM" = compose ]'),
        files={"environment/docker-compose.yaml": SIDECAR},
    ),
    "separate": Sample(
        "echo 1 > /srv/new; echo 1 > /srv/junk.log; rm /srv/old; touch /tmp/done /logs/artifacts/note",
        passes_if(
            "test -e /srv/new -a ! -e /srv/junk.log -a ! -e /srv/old -a ! -e /tmp/done "
            "-a -e /logs/artifacts/note -a -e /tmp/dump"
        ),
        '[verifier]\nenvironment_mode = "separate"\n[[verifier.collect]]\ncommand = "cp /srv/new /tmp/dump"',
        'artifacts = ["/tmp/dump", "/tmp/absent", {source = "/srv", exclude = ["*.log"]}]',
        steps="RUN touch /srv/old",
    ),
    "separate-user": Sample(
        "touch done",
        passes_if('touch new && test "$(stat -c %u done)" = 0'),
        '[verifier]\nenvironment_mode = "separate"',
        'artifacts = ["/app"]',
        steps="RUN mkdir /app && chown nobody /app\nWORKDIR /app\nUSER nobody",
    ),
    "sidecars-artifact": Sample(
        GET.format("web:8000/page"),
        passes_if("grep -q /page /tmp/seen"),
        '[verifier]\nenvironment_mode = "separate"\n'
        '[[verifier.collect]]\nservice = "web"\ncommand = "cp /tmp/log /tmp/seen"',
        'artifacts = [{source = "/tmp/seen", service = "web"}]',
        {"environment/docker-compose.yaml": SIDECAR},
    ),
    "steps": stepped(STEPS.format("", ""), rewards=(0.75, 0)),
    "steps-server": Sample(
        None,
        None,
        '[[steps]]\nname = "one"\n[[steps]]\nname = "two"',
        files={"instruction.md": None}
        | step("one", "nohup sleep 600 >/dev/null 2>&1 &", passes_if(f"cd /tmp; {SERVING}"))
        | step("two", f"{GET.format('127.0.0.1:8000')} && touch /tmp/done", passes_if("test -e /tmp/done")),
        rewards=(1, 0.5),
    ),
    "steps-final": stepped(
        STEPS.format("", "min_reward = 0.6"), 'multi_step_reward_strategy = "final"', (0.5, 0)
    ),
    "steps-stopped": stepped(STEPS.format("min_reward = {reward = 2}", ""), rewards=(1, 0)),
}
