"""A task's folder, and finding the tasks in a folder of them."""

import os
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from hud.eval.common.errors import TaskFileError
from hud.eval.common.text import read_text
from hud.eval.kinds.harbor.config import Config, Environment, Step

CONFIG = "task.toml"
COMPOSE = "docker-compose.yaml"
DOCKERFILE = "Dockerfile"


@dataclass(frozen=True)
class Definition:
    """What a task's containers are made from: a table of task.toml, and the folder that goes with it."""

    settings: Environment
    folder: Path

    @property
    def has_compose(self) -> bool:
        return (self.folder / COMPOSE).is_file()

    @property
    def has_dockerfile(self) -> bool:
        return (self.folder / DOCKERFILE).is_file()

    @property
    def is_bare(self) -> bool:
        """Whether nothing builds from its folder, whose files are then copied into the container."""
        return not (self.has_compose or self.has_dockerfile)

    @property
    def has_image(self) -> bool:
        return bool(self.settings.docker_image) or not self.is_bare


class TaskFolder:
    """One task. Only task.toml is read at first.

    Raises:
        TaskFileError: That file is missing or wrong.
    """

    def __init__(self, path: Path) -> None:
        if not (path / CONFIG).is_file():
            raise TaskFileError(f"there is no {CONFIG} in {path}")
        self.path = path
        self.config = Config.read(path / CONFIG)
        self.environment = Definition(self.config.environment, path / "environment")
        self.steps = self.config.whole_steps

    def own(self, step: Step, name: str) -> Path:
        """Give the path of one of a step's files or folders."""
        return self.path / "steps" / step.name / name if step.name else self.path / name

    def instruction(self, step: Step) -> str:
        """Read a step's prompt, without the canary lines that mark it as a benchmark's."""
        file = self.own(step, "instruction.md")
        lines = read_text(file, str(file), None).splitlines(keepends=True)
        return "".join(dropwhile(lambda line: _is_canary(line) or not line.strip(), lines))

    def layers(self, step: Step, name: str) -> list[Path]:
        """Give the task's folder of this name and then the step's, of those that exist."""
        return [it for it in dict.fromkeys([self.path / name, self.own(step, name)]) if it.is_dir()]

    def has(self, step: Step, name: str, file: str) -> bool:
        """Whether one of those folders has this file."""
        return any((it / file).is_file() for it in self.layers(step, name))

    def verifiers_own(self, step: Step) -> Definition | None:
        """Give the image that holds a separate verifier's tests, if it has one of its own."""
        if not step.verifier.is_separate:
            return None
        settings = step.verifier.environment or self.config.environment.model_copy(
            update={"docker_image": None}
        )
        folders = reversed(self.layers(step, "tests") or [self.path / "tests"])
        return next((it for it in (Definition(settings, it) for it in folders) if it.has_image), None)

    def verifiers(self, step: Step) -> Definition:
        """Give what a separate verifier runs in: its own image, or else the environment's."""
        if own := self.verifiers_own(step):
            return own
        settings = step.verifier.environment or self.config.environment
        image = {"docker_image": self.config.environment.docker_image}
        return Definition(settings.model_copy(update=image), self.environment.folder)

    def definitions(self) -> list[Definition]:
        """Give all that it starts."""
        return [self.environment, *(self.verifiers(it) for it in self.steps if it.verifier.is_separate)]


def task_folders(path: Path, depth: int = 2) -> list[Path]:
    """Give the folder if it is a task's, or else the tasks that lie in it, or in the folders of that."""
    if (path / CONFIG).is_file():
        return [path]
    if not depth:
        return []
    with os.scandir(path) as entries:
        names = sorted(it.name for it in entries if it.is_dir() and not it.name.startswith("."))
    return [
        task
        for name in names
        if os.access(path / name, os.R_OK)
        for task in task_folders(path / name, depth - 1)
    ]


def _is_canary(line: str) -> bool:
    text = line.strip().lower()
    return "canary" in text and (text.startswith("#") or (text.startswith("<!--") and text.endswith("-->")))
