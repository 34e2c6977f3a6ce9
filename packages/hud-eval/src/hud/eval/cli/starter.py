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

List the tasks, check that none breaks or gives reward for nothing, and run the agent on them:

```sh
{commands}
```
"""


def essential_files(name: str) -> dict[str, str]:
    env = _ENV.replace("NAME", json.dumps(name, ensure_ascii=False))
    return {"env.py": env, "tasks.csv": _TASKS, "agent.py": _AGENT}


def optional_files(name: str) -> dict[str, str]:
    """The project runs as well with a folder's own versions of these."""
    readme = _README.format(name=name, commands="\n".join(COMMANDS))
    return {"README.md": readme, ".gitignore": ".hud/\n__pycache__/\n"}
