"""The files of a new project."""

import json

_ENV = '''\
"""The environment. A template yields a prompt, receives the agent's answer, and yields a score."""

from hud import Environment

env = Environment(name=NAME)


@env.template(description="Count a letter in a word.")
async def count(word: str, letter: str = "r"):
    answer = yield f"How many times does '{letter}' appear in '{word}'? Reply with only the number."
    # The answer is None when the agent gave none.
    yield str(answer).strip() == str(word.count(letter))
'''

_TASKS = """\
slug,word,letter,columns.level
strawberry,strawberry,,easy
banana,banana,a,easy
mississippi,mississippi,s,hard
"""

_AGENT = '''\
"""An agent is an async function of one run. This one needs no model; call yours in its place."""

import re


async def solve(run):
    letter, word = re.findall(r"'(.*?)'", run.prompt_text)
    run.trace.content = str(word.count(letter))
'''

# With no comments, which an interactive zsh would take for arguments.
COMMANDS = ["hud task list", "hud check", "hud eval tasks.csv agent.py:solve"]

_README = """\
# {name}

| File | |
|---|---|
| `env.py` | the environment, whose templates set a task and grade it |
| `tasks.csv` | a task on each line, with a column for each argument; an empty cell leaves the default |
| `agent.py` | an agent that solves them |
| `Dockerfile` | the environment as an image |

List the tasks, check that none breaks or gives reward for nothing, and run the agent on them:

```sh
{commands}
```

With Docker, build the image, and give each rollout a container of its own:

```sh
hud build --tag my-env
hud eval tasks.csv agent.py:solve --runtime docker://my-env
```
"""

_DOCKERFILE = """\
ARG BASE=python:3.11-slim
FROM ${BASE}

# Bubblewrap isolates env.workspace() and env.browser().
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap && rm -rf /var/lib/apt/lists/*

# `hud build` adds .hud-sdk, with the host's own hud-env. Before `docker build`, run `hud build --sdk-only`.
# For a smaller image, replace all with what you use: base, workspace, tools, browser, desktop, judge.
COPY .hud-sdk/dependencies /opt/hud-sdk/dependencies
RUN pip install --no-cache-dir -r /opt/hud-sdk/dependencies/all.txt

# Install what the environment needs here, where it stays cached.

COPY .hud-sdk /opt/hud-sdk
RUN python /opt/hud-sdk/install.py

WORKDIR /app
COPY . .
EXPOSE 8765
CMD ["hud", "serve", "env.py", "--host", "0.0.0.0", "--port", "8765"]
"""

_DOCKERIGNORE = """\
# Whoever has the image can read all that is in it.
**/.env
**/.env.*
**/.git
**/.hud
**/.venv
**/__pycache__
agent.py
"""

GITIGNORE = ".hud/\n__pycache__/\n"


def project_files(name: str) -> dict[str, str]:
    return {
        "env.py": _ENV.replace("NAME", json.dumps(name, ensure_ascii=False)),
        "tasks.csv": _TASKS,
        "agent.py": _AGENT,
        "README.md": _README.format(name=name, commands="\n".join(COMMANDS)),
        ".gitignore": GITIGNORE,
    }


def docker_files() -> dict[str, str]:
    return {"Dockerfile": _DOCKERFILE, ".dockerignore": _DOCKERIGNORE}
