"""One task on each kind of sandbox, whose score is the number in the file `score`."""

import pytest

from hud import Task, Taskset
from tests.gyms.boxes import gym
from tests.harbor.tasks import REWARD, Sample, script
from tests.support.engine import base_image
from tests.support.images import cached_image

ENV = """
import os, secrets
from hud import Environment
from hud.environment import Turn

env = Environment("files")
workspace = env.workspace(seed=os.path.dirname(__file__) + "/seed")

@env.tool
def note(text: str) -> str:
    return "noted"

def score():
    file = workspace.root / "score"
    return float(file.read_text()) if file.exists() else 0

@env.template()
async def plain():
    (workspace.root / "given").write_text("by the setup")
    yield "Write a score."
    yield score()

@env.template()
async def secret_file():
    (workspace.root / "secret").write_text(secret := secrets.token_hex())
    yield (yield "What is the secret?") == secret

@env.template()
async def secret_prompt():
    secret = secrets.token_hex()
    yield (yield f"Say {secret}") == secret

@env.template()
async def with_a_process():
    start = "sleep 600 >/dev/null 2>&1 & echo $! > pid"
    await workspace.run(start + "; until grep -q sleep /proc/$!/comm; do :; done")
    yield "Stop it."
    yield 0

@env.template()
async def with_a_file_in_memory():
    await workspace.run("echo 1 > /dev/shm/lock")
    yield "Remove it."
    yield 0

@env.template()
async def with_a_file_open():
    with open(workspace.root / "score", "w+") as file:
        yield "Write a score."
        yield len(file.read()) * 0

@env.template()
async def timed():
    times = {}
    for name in ("touched", "untouched"):
        (workspace.root / name).write_text("")
        times[name] = (workspace.root / name).stat().st_mtime
    yield "Touch one."
    touched, untouched = ((workspace.root / name).stat().st_mtime - time for name, time in times.items())
    yield touched > 0 and untouched == 0

@env.template()
async def copied():
    (workspace.root / "given").write_text("")
    yield "Copy it, with its time."
    yield len({int((workspace.root / it).stat().st_mtime) for it in ("given", "copy/given")}) == 1

@env.template()
async def compiled():
    (workspace.root / "calc.py").write_text("sum = 2 - 2")
    check = "python3 -c 'import calc; assert calc.sum == 4'"
    await workspace.run(check)
    yield "Mend it."
    yield (await workspace.run(check)).returncode == 0

@env.template()
async def committed():
    yield "Commit."
    yield (await workspace.run("cd inner; git diff-index --quiet HEAD")).returncode == 0

@env.template()
async def two_turns():
    answer = yield "Write a score."
    first = score()
    yield Turn(f"You said {answer}. Write another.")
    yield first * score()

tasks = [plain()]
"""
SEED = {"old/a": "a", "old/deep/b": "b", "gone": "", "edited": "first", "other/c": "c", "old_twin": "t"}
PREPARE = "RUN mkdir -p /srv/old/deep /srv/other && cd /srv && " + " && ".join(
    f"printf '{text}' > {name}" for name, text in SEED.items()
)

# Every kind of change, in the working folder, and how to show all that is there.
CHANGE = """
set -e
rm gone; echo second >> edited; mv old moved; rm -r other; mkdir other; echo new > other/d
mkdir -p made/empty; printf '\\0\\377' > 'made/odd \\xff name'; chmod 750 made; chmod 755 edited
ln -s ../edited made/link; ln -s /nowhere dangling; ln other/d twin; mkfifo pipe; touch -d @1000000000 edited
ln old_twin new_twin; python3 -c 'import socket as it; it.socket(it.AF_UNIX).bind("socket")'
truncate -s 3M sparse; head -c 3M /dev/zero > dense; fallocate -l 3M kept
echo outside > /tmp/outside; echo home > ~/home
"""
SHOW = """
find . /tmp/outside ~/home -type d -printf '%p %m\\n' -o -printf '%p %y %m %U %s %n %l\\n' | sort
find . -type f | sort | xargs -d '\\n' md5sum; stat -c %Y edited; du -m sparse dense kept
"""
KINDS = ["workspace", "native", "native gym", pytest.param("docker", marks=pytest.mark.docker)]


@pytest.fixture
def env_file(write):
    for name, text in SEED.items():
        write(f"project/seed/{name}", text)
    return write("project/env.py", ENV)


def harbor_row(folder, **fields):
    test = script(f"cat /srv/score > {REWARD} || echo 0 > {REWARD}")
    (row,) = Taskset.from_file(Sample(None, test, 'workdir = "/srv"', steps=PREPARE, **fields).write(folder))
    return row


def gym_row(setup="echo given > given"):
    controller = """
import os, subprocess
def shell(command): subprocess.run(command, shell=True, check=True)
def score(): return float(open("score").read()) if os.path.exists("score") else 0
"""
    steps = f"{PREPARE}\nWORKDIR /srv\nCOPY c.py /srv/hud_controller.py"
    image = cached_image("scores", base_image(), steps, {"c.py": controller})
    return Task(prompt="Write a score.", gym=gym(image), setup=("shell", setup), evaluate="score")


@pytest.fixture
def scene(request, tmp_path):
    """The row, and its provider."""
    kind = request.param
    if kind == "workspace":
        request.getfixturevalue("isolated")
        (row,) = Taskset.from_file(request.getfixturevalue("env_file"))
        return row, None
    provider = request.getfixturevalue("native" if "native" in kind else "scope")
    return gym_row() if "gym" in kind else harbor_row(
        tmp_path / "task"
    ), provider if "native" in kind else None


async def shell(run, command):
    result = await (await run.client.open("shell")).run(command)
    assert result.returncode == 0, result.stderr
    return result.stdout
