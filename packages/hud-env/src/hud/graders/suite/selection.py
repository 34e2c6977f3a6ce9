"""Choosing which of an agent's changes go to the clean copy.

A change is one to the work, and is taken, unless it could alter how the tests are run. Every path here is
relative to the root.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import translate
from functools import cached_property
from pathlib import PurePosixPath

from hud.graders.suite.command import runner_words

_ROOT = PurePosixPath()


def _any_of(*patterns: str) -> re.Pattern[str]:
    # Some file systems ignore case.
    return re.compile("|".join(map(translate, " ".join(patterns).split())), re.IGNORECASE)


# Caches and folders of installed tools, which are neither read nor reported.
TOOLS = (
    *(".git", ".hg", ".tox", ".nox", ".venv", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"),
    *("__pycache__", "*.pyc", "*.pyo", "site-packages", "dist-packages", "__pypackages__", "node_modules"),
    *("*.dist-info", "*.egg-info", "*.egg", "*.egg-link"),
)
_TOOLS = _any_of(*TOOLS)
_CONFIGURATION = _any_of(
    "conftest conftest.* sitecustomize sitecustomize.* usercustomize usercustomize.* *.pth pyvenv.cfg",
    "pytest.ini .pytest.ini pytest.toml .pytest.toml pyproject.toml setup.cfg tox.ini noxfile.py .coveragerc",
    "uv.toml .python-version .env makefile gnumakefile justfile cmakelists.txt",
    "package.json .npmrc .babelrc* .mocharc* babel.config.* jest.config.* jest.setup.* tsconfig.json",
    "vite.config.* vitest.config.* vitest.setup.* vitest.workspace.* __mocks__",
    ".cargo cargo.toml build.rs nextest.toml rust-toolchain* go.mod go.work",
    "pom.xml .mvn mvnw *.gradle *.gradle.kts gradlew .rspec gemfile rakefile phpunit.xml*",
)
_TEST_FILES = _any_of("test_*.py *_test.py tests.py *_test.go *.test.* *.spec.* *_spec.rb *_test.rb")
_TEST_FOLDERS = {"test", "tests", "__tests__", "spec"}
# A package may have such a name too, so these count only where the tests lie right in them.
_LIKELY_TEST_FOLDERS = _any_of(
    "testing testsuite specs e2e unittest* test[-_]* tests[-_]* *[-_]test *[-_]tests"
)
_MODULE_SUFFIXES = {".py", ".so", ".pyd"}
# What Python and pytest import, or try to. These count even where the runner's Python can't be asked.
_RUNNER_MODULES = _any_of(
    "pytest _pytest pytest_* py pluggy iniconfig packaging pygments exceptiongroup tomli",
    "colorama argcomplete org apport_python_hook",
)
_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t]+([\w.]+)", re.MULTILINE)


def checked_editable(editable: Sequence[str] | None) -> list[PurePosixPath] | None:
    """Give the author's `editable` as paths, or raise if it is not a list of paths within the root."""
    if editable is None:
        return None
    if not isinstance(editable, list | tuple) or not editable:
        raise ValueError(f"editable must be a list of one or more files and folders, not {editable!r}")
    paths = list(map(PurePosixPath, editable))
    for path in paths:
        if path.is_absolute() or ".." in path.parts or "*" in str(path):
            raise ValueError(f"editable takes paths relative to the root, and no patterns, not {str(path)!r}")
    return paths


class Selection:
    """The rule for one task.

    Args:
        seed: The untouched seed's files.
        tests: The hidden tests' files.
        read: Gives the bytes of one of either.
        command: The suite's command.
        editable: The files and folders that changes may be taken from, if not all.
        installed: The modules that the runner's Python can import without the agent.
        program_folders: The folders of the root that are on `PATH`.
    """

    def __init__(
        self,
        seed: Collection[PurePosixPath],
        tests: Collection[PurePosixPath],
        read: Callable[[PurePosixPath], bytes],
        *,
        command: str,
        editable: Sequence[PurePosixPath] | None = None,
        installed: Iterable[str] = (),
        program_folders: Iterable[PurePosixPath] = (),
    ) -> None:
        self._files, self._tests, self._read = {*seed, *tests}, set(tests), read
        self._editable = None if editable is None else set(editable)
        self._installed = {*sys.stdlib_module_names, *installed}
        self._folders = {_ROOT, *(folder for path in self._files for folder in path.parents)}
        self._above_tests = {folder for path in tests for folder in path.parents}
        self._modules = {_module_of(path) for path in self._files if path.suffix in _MODULE_SUFFIXES}
        self._test_modules = {_module_of(path) for path in tests if path.suffix == ".py"}
        venvs = {path.parent for path in seed if path.name == "pyvenv.cfg"}
        self._tool_folders = {*venvs, *program_folders} - {_ROOT}
        self._runner = {path for words in runner_words(command) for path in self._runner_files(words)}
        test_files = [*tests, *(path for path in seed if _TEST_FILES.match(path.name))]
        self._test_folders = {it for path in test_files for it in path.parents if it.name in _TEST_FOLDERS}
        self._test_folders |= {it.parent for it in test_files if _LIKELY_TEST_FOLDERS.match(it.parent.name)}

    def refusal(self, path: PurePosixPath) -> str | None:
        """Say why a file can't be added, changed or deleted, if it can't."""
        steps = [path, *path.parents]
        if path in self._above_tests or not self._tests.isdisjoint(steps):
            return "a hidden test"
        if self._editable is not None:
            if path in self._editable:  # The author knows best.
                return None
            if self._editable.isdisjoint(steps):
                return "not editable"
        if any(_TOOLS.match(it.name) for it in steps) or not self._tool_folders.isdisjoint(steps):
            return "an installed tool"
        if path in self._runner or any(_CONFIGURATION.match(step.name) for step in steps):
            return "the runner's configuration"
        if _TEST_FILES.match(path.name) or not self._test_folders.isdisjoint(steps):
            return "a test"
        return self._shadowing(path) if path.suffix in _MODULE_SUFFIXES and path not in self._files else None

    def link_refusal(self, path: PurePosixPath, target: PurePosixPath) -> str | None:
        """Say why a link to this place in the root can't be taken, if it can't."""
        if path in self._folders:
            return "a link in place of a folder"
        # It would give the agent's code another name for the expected answers.
        if target == _ROOT or self.refusal(target) in ("a hidden test", "a test"):
            return "a link to the tests"
        return self.refusal(path) or self._shadowing(path / "__init__.py")

    def _runner_files(self, words: list[str]) -> list[PurePosixPath]:
        """The program, and its script or configuration: the first argument that is a file of the author's."""
        for word in map(PurePosixPath, words):
            # The command may have changed its folder, or may start the path with the root's.
            if named := [it for it in self._files if it.name == word.name and _end_alike(it, word)]:
                return [PurePosixPath(words[0]), *named]
        return list(map(PurePosixPath, words[:1]))

    def _shadowing(self, path: PurePosixPath) -> str | None:
        if path.parent == _ROOT and _module_of(path).name == "__init__" and self._is_new(_module_of(path)):
            return "the runner's configuration"  # pytest would import it before any test.
        for module in [_module_of(path), *path.parents[:-1]]:
            # A folder of the seed's hides nothing, until it is given an `__init__`.
            is_package = _module_of(path) == module / "__init__"
            if module in self._folders and not is_package and module != _module_of(path):
                continue
            is_rival = module.name in self._helpers and not (
                module in self._above_tests and module in path.parents
            )
            if module in self._test_modules or (
                is_rival and self._is_new(module) and self._may_be_searched(module.parent)
            ):
                return "it would shadow a hidden test"
            is_taken = module.name in self._installed or _RUNNER_MODULES.match(module.name)
            is_named = self._editable is not None and module in self._editable
            if is_taken and not is_named and self._is_new(module) and self._may_be_searched(module.parent):
                return f"it would shadow the module {module.name}"
        return None

    def _is_new(self, module: PurePosixPath) -> bool:
        return self._modules.isdisjoint([module, module / "__init__"])

    def _may_be_searched(self, folder: PurePosixPath) -> bool:
        """Whether a folder may be on `sys.path`, where a package's own folder has no reason to be."""
        if folder == _ROOT:
            return True
        if folder not in self._folders or folder / "__init__" in self._modules:
            return False
        if folder in self._above_tests:
            return True
        steps = [folder, *folder.parents[:-1]]
        return not any(it / "__init__" in self._modules or it.name in self._imported for it in steps)

    @cached_property
    def _helpers(self) -> set[str]:
        """The names by which the hidden tests import their own helpers, or the folders that those are in."""
        sources = [it for it in self._tests if it.suffix == ".py"]
        helpers = (it for it in sources if not (_TEST_FILES.match(it.name) or _CONFIGURATION.match(it.name)))
        names = {name for it in helpers for name in _module_of(it).parts}
        return names & {
            it.decode().partition(".")[0] for file in sources for it in _IMPORT.findall(self._read(file))
        }

    @cached_property
    def _imported(self) -> set[str]:
        """The names that the author's files import, which shows the packages that have no `__init__`."""
        sources = (it for it in self._files if it.suffix == ".py")
        return {
            name
            for it in sources
            for dotted in _IMPORT.findall(self._read(it))
            for name in dotted.decode().split(".")
        }


def _end_alike(one: PurePosixPath, other: PurePosixPath) -> bool:
    return all(a == b for a, b in zip(reversed(one.parts), reversed(other.parts), strict=False))


def _module_of(path: PurePosixPath) -> PurePosixPath:
    """Drop every suffix, as from `fast.cpython-311.so`."""
    return path.parent / (path.name.partition(".")[0] or path.name)
