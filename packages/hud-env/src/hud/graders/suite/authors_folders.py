"""The author's two folders: the untouched seed, and the hidden tests. The functions here block."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from hud.environment.workspace.settings import Settings
from hud.sandbox.mounts import is_bind
from hud.sandbox.writable import is_agent_writable


class AuthorsFolders:
    """The seed and the hidden tests of one task, which are out of the agent's reach.

    Raises:
        NotADirectoryError: One of them is missing.
        ValueError: The agent could change one, or read the tests.
    """

    def __init__(
        self, settings: Settings, seed: str | os.PathLike[str] | None, tests: str | os.PathLike[str]
    ) -> None:
        seed = settings.seed if seed is None else seed
        self.seed = None if seed is None else _located("seed", seed, settings)
        self.tests = _located("tests", tests, settings)
        shown = [Path(mount.src).resolve() for mount in settings.mounts if is_bind(mount)]
        for folder in filter(None, [self.seed, settings.seed, *shown]):
            if self.tests.is_relative_to(folder):
                raise ValueError(
                    f"the hidden tests, {self.tests}, are in {folder}, which the agent can read; "
                    "keep them outside the seed and the mounts"
                )
        if self.seed and self.seed.is_relative_to(self.tests):
            raise ValueError(f"the seed, {self.seed}, is in the hidden tests' folder; keep the two apart")
        self.test_files = hidden_files(self.tests)


def hidden_files(folder: Path) -> dict[PurePosixPath, Path]:
    """Give the hidden tests' files by their paths in the root, or raise `ValueError` if there are none."""
    paths = (it for it in files_in(folder, follows_links=True) if "__pycache__" not in it.parts)
    if not (files := {path: folder / path for path in paths}):
        raise ValueError(f"the hidden tests' folder, {folder}, has no files")
    return files


def digest_of(files: Mapping[PurePosixPath, Path]) -> str:
    """Give a hash of every file's path, permissions and content."""
    digest = hashlib.sha256()
    for path, file in sorted(files.items()):
        content = str(file.readlink()) if file.is_symlink() else ""
        if file.is_file():
            with file.open("rb") as opened:
                content += hashlib.file_digest(opened, "sha256").hexdigest()
        digest.update(ascii([str(path), file.lstat().st_mode, content]).encode())
    return digest.hexdigest()


def files_in(top: Path, *, follows_links: bool = False) -> Iterator[PurePosixPath]:
    """Yield the files of a folder that no agent has touched. A link that is not followed counts as one."""
    for parent, folders, files in os.walk(top, followlinks=follows_links):
        links = [] if follows_links else [it for it in folders if Path(parent, it).is_symlink()]
        folder = PurePosixPath(parent).relative_to(top)
        yield from (folder / name for name in [*files, *links])


def _located(argument: str, given: str | os.PathLike[str], settings: Settings) -> Path:
    starts = [*(file.parent for file in settings.declaring_files), Path.cwd()]
    tried = list(dict.fromkeys(start / Path(given).expanduser() for start in starts))
    # The agent may have removed a folder in its reach, so that is the first thing to report.
    folder = next(filter(os.path.isdir, tried), tried[0])
    if is_agent_writable(folder):
        raise ValueError(
            f"SuiteGrader's {argument}, {folder}, is in a folder that the agent can write to; "
            "keep it outside the root and the rw mounts"
        )
    if not folder.is_dir():
        raise NotADirectoryError(f"SuiteGrader's {argument} is not a folder: {' or '.join(map(str, tried))}")
    return folder.resolve()
