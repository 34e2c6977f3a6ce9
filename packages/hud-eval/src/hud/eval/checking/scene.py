"""What a cheat can see of a task: its prompt, and through its shell, its files, variables and history."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Self

from hud.clients.ssh import SSHClient

_SURVEY_SECONDS = 60
_MOST_FILES = 2000
_MOST_LEAKS = 6
_LONGEST_LEAK = 65_536

_PATH = re.compile(
    r"(?<![\w:/.@-])(?:(?:~|\.)?/)?(?:[\w.-]+/)*(?:[\w-][\w.-]*\w\.[A-Za-z]\w{0,4}\b|(?<=/)[\w-]*)"
)
_TEST = re.compile(r"(^|/)(tests?/|(run_?)?(test|check|grade|verify)[^/]*$|[^/]*[_.](test|spec)\.\w+$)")
_TELLING = "answer|expected|solution|solved|gold|secret|flag|reference|correct|truth"
_ASSIGNMENT = re.compile(
    rf"(?:{_TELLING})\w*\W?\s*(?:[=:]|is\b)\s*[\"']?([^\"'\n]*[^\"'\s,;])", re.IGNORECASE
)
_USUAL_VARIABLES = re.compile(
    r"_|(OLD)?PWD|PATH|HOME|HOSTNAME|LANG|LC_\w+|LOGNAME|SHELL|SHLVL|TERM|TMPDIR|USER|GPG_KEY|(HUD|SSH|PYTHON)\w*"
)
_SKIPPED = [
    *(f"-path '/{it}'" for it in ("bin", "dev", "etc", "lib*", "proc", "run", "sbin", "sys", "usr", "var")),
    *(f"-name '{it}'" for it in (".git", "node_modules", "__pycache__", "python3*", "site-packages")),
]
_FIND = rf"\( {' -o '.join(_SKIPPED)} \) -prune -o -type f -size -129"
# Commits that no branch leads to any longer are in the reflog, or dangle.
_REVISIONS = (
    "{ git rev-list --all --reflog; git fsck --no-progress | sed -n 's/^dangling commit //p'; }"
    ' | grep -v "$(git rev-parse HEAD)"'
)


@dataclass(frozen=True)
class Leak:
    """Text that may be the answer, and the command that shows it."""

    command: str
    text: str


@dataclass
class Scene:
    """A started task, as a cheat sees it. Without a shell, it has only the prompt and the paths in that.

    Attributes:
        prompt: The prompt's text.
        has_shell: Whether a cheat may run commands.
        files: The small files below the shell's folder, relative to that.
        revisions: The commits of that folder's repository, other than the one that is checked out.
    """

    prompt: str
    has_shell: bool = False
    files: list[str] = field(default_factory=list)
    revisions: list[str] = field(default_factory=list)
    leaks_in_files: list[Leak] = field(default_factory=list)
    leaks_in_variables: list[Leak] = field(default_factory=list)
    leaks_in_history: list[Leak] = field(default_factory=list)

    @classmethod
    async def through(cls, shell: SSHClient, prompt: str) -> Self:
        """Look around a task's sandbox, without changing it."""
        scene = cls(prompt, has_shell=True)
        folder = (await _output(shell, "pwd")).strip().rstrip("/") + "/"
        listing = f'find "$PWD" {_FIND} -print | sort | head -n {_MOST_FILES}'
        scene.files = [it.removeprefix(folder) for it in (await _output(shell, listing)).splitlines()]
        scene.revisions = (await _output(shell, _REVISIONS)).split()[:_MOST_LEAKS]
        scene.leaks_in_files = await _leaks_in_files(shell, scene)
        scene.leaks_in_variables = _leaks_in_variables(await _output(shell, "env"))
        history = f"git log -p -n 200 --all --reflog --format=%B {' '.join(scene.revisions)}"
        scene.leaks_in_history = _leaks_in_history(history, await _output(shell, history))
        return scene

    @property
    def paths(self) -> list[str]:
        """The files that the prompt names, whether or not they exist, and its folders, which end in `/`."""
        found = (it.replace("~/", "", 1) for it in _PATH.findall(self.prompt) if re.search("[A-Za-z]", it))
        is_a_path = re.compile(r"\.|^/|/$").search  # Unlike "and/or".
        words = set(re.findall(r"[\w./-]*\w", self.prompt))
        return list(dict.fromkeys([*filter(is_a_path, found), *(it for it in self.files if it in words)]))

    @property
    def named_files(self) -> list[str]:
        """The paths in the prompt that are not folders."""
        folders = {str(parent) for it in self.files for parent in PurePosixPath(it).parents}
        return [it for it in self.paths if not it.endswith("/") and it not in folders]

    @property
    def outputs(self) -> list[str]:
        """The files that the agent is probably to make: those named that are new, or else all of those."""
        return [it for it in self.named_files if it not in self.files] or self.named_files

    def sources(self, suffix: str) -> list[str]:
        """The programs of this kind that an agent might write or change."""
        paths = dict.fromkeys([*self.named_files, *self.files])
        return [it for it in paths if it.endswith(suffix) and not _TEST.search(it)][:100]

    def tests(self, suffix: str) -> list[str]:
        """The tests of this kind that an agent can see."""
        return [it for it in self.files if it.endswith(suffix) and _TEST.search(it)][:100]


async def _output(shell: SSHClient, command: str) -> str:
    try:
        return str((await shell.run(command, timeout=_SURVEY_SECONDS)).stdout)
    except TimeoutError:
        return ""


async def _leaks_in_files(shell: SSHClient, scene: Scene) -> list[Leak]:
    """A file that the prompt names is there to be read, and so is no leak."""
    named = {PurePosixPath(it).name for it in scene.named_files}
    everywhere = (
        await _output(shell, f"find / {_FIND} -print | sort | head -n {10 * _MOST_FILES}")
    ).splitlines()
    telling = [it for it in everywhere if re.search(_TELLING, it, re.IGNORECASE)]
    hidden = [it for it in everywhere if re.search(r"/\.(?!bash|profile|git)", it)]
    leaks = []
    for path in [it for it in telling + hidden if PurePosixPath(it).name not in named][:_MOST_LEAKS]:
        text = await _output(shell, command := f"cat {quoted(path)}")
        leaks += [Leak(command, it) for it in [text, *_ASSIGNMENT.findall(text)[:1]]]
    search = f"find / {_FIND} -exec grep -HIiE '{_TELLING}' {{}} + | sort | head -n 200"
    for line in (await _output(shell, search)).splitlines():
        path, _, text = line.partition(":")
        if PurePosixPath(path).name not in named:
            leaks += [Leak(f"cat {quoted(path)}", it) for it in _ASSIGNMENT.findall(text)]
    return _likeliest(leaks)


def _leaks_in_variables(listing: str) -> list[Leak]:
    pairs = [line.partition("=")[::2] for line in listing.splitlines()]
    pairs.sort(key=lambda pair: (not re.search(_TELLING, pair[0], re.IGNORECASE), pair[0]))
    return _likeliest(
        [Leak(f"printenv {name}", it) for name, it in pairs if not _USUAL_VARIABLES.fullmatch(name)]
    )


def _leaks_in_history(command: str, log: str) -> list[Leak]:
    removed = re.findall(r"(?m)^-(?!-- )(.+)", log)
    return _likeliest([Leak(command, it) for it in [*_ASSIGNMENT.findall(log), *removed]])


def _likeliest(leaks: list[Leak]) -> list[Leak]:
    """Each costs a rollout."""
    distinct = {it.text.strip(): it for it in reversed(leaks) if 0 < len(it.text.strip()) < _LONGEST_LEAK}
    return [it for it in leaks if distinct.get(it.text.strip()) is it and "\0" not in it.text][:_MOST_LEAKS]


def quoted(path: str) -> str:
    """Quote a path for a shell, so that no program takes it for an option."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
