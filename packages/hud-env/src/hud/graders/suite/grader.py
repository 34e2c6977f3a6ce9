"""The grader that an author calls."""

import os
from collections.abc import Sequence

from hud._advice import warn_once
from hud._async.tasks import in_thread
from hud.environment.workspace import Workspace
from hud.environment.workspace.workspace import check_workspace, has_fixed_root, settings_of
from hud.graders.base import Grader
from hud.graders.commands import stop_the_agent
from hud.graders.suite.authors_folders import AuthorsFolders
from hud.graders.suite.suite import Suite
from hud.graders.suite.workspaces import WorkspaceProject
from hud.protocol.results import SubScore


class SuiteGrader(Grader):
    """Scores 1 if a test suite passes on the agent's changes, in a sandbox that it has never been in."""

    name = "SuiteGrader"

    @classmethod
    async def compute_score(
        cls,
        *,
        workspace: Workspace,
        tests: str | os.PathLike[str],
        command: str,
        must_pass: Sequence[str] | None = None,
        editable: Sequence[str] | None = None,
        seed: str | os.PathLike[str] | None = None,
        timeout_seconds: float | None = None,
    ) -> SubScore:
        """End the agent's processes, and run the hidden tests on a clean copy of the seed with its changes.

        Changes to tests, to the runner's hooks and configuration, and to installed tools are left out. The
        agent's code still runs in the tests' process, where it can forge the report.

        Args:
            workspace: The running workspace that the agent worked in.
            tests: The folder that is laid over the copy. A relative path starts from the folder of the file
                that declared the workspace, or else from the working directory.
            command: A line of bash that runs in the copy's root, and writes JUnit XML to `{report}`.
            must_pass: The tests that count. By default, all that the untouched seed doesn't skip.
            editable: The files and folders to take changes from. By default, the whole root.
            seed: A folder with the root as the agent found it, if that is not the workspace's seed.
            timeout_seconds: How long the suite may take, by default 600. It never outlasts the grade.

        Returns:
            The score. Its `info` has the `reason`, the outcome of each of the `tests`, the changes that were
            `left_out`, any skipped tests that were `not_counted`, and the command's exit code and output.

        Raises:
            ValueError: An argument can't be meant, or the agent can reach the tests or the seed.
            NotADirectoryError: `tests` or `seed` is not a folder.
            RuntimeError: The untouched seed gives no report either.
        """
        check_workspace(workspace)
        suite = Suite.of(command, must_pass, editable, timeout_seconds)
        settings = settings_of(workspace)
        if seed is None and settings.seed is None and has_fixed_root(workspace):
            raise ValueError(
                f"{settings.title} has a fixed root, so {cls.__name__} can't tell what the agent changed; "
                "pass seed=, a folder with the files that it started from"
            )
        await stop_the_agent(workspace)
        if not workspace.bwrap_available:
            warn_once(
                f"{settings.title} is not isolated, so an agent can read or change {cls.__name__}'s hidden "
                "tests, seed and tools. Don't train on its rewards"
            )
        folders = await in_thread(lambda: AuthorsFolders(settings, seed, tests))
        has_passed, info = await suite.grade(WorkspaceProject(workspace, folders))
        return SubScore(name=cls.name, value=has_passed, info=info)
