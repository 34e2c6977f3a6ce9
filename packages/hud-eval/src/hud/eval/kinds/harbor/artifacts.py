"""Taking a task's artifacts from its containers, and putting them into a separate verifier's."""

import asyncio
import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from hud._async.tasks import in_thread
from hud.environment.serving import archive
from hud.eval.containers.errors import EngineError, EngineUnreachableError
from hud.eval.kinds.harbor.config import MAIN, Artifact, Collect, Step
from hud.eval.kinds.harbor.containers import ROOT, Containers, ending_of
from hud.sandbox.agent_files import MAX_BYTES, LeftOut
from hud.sandbox.folder import TOP, Change, Item, Listing, Walk, copy_of, make_links
from hud.sandbox.guest_folder import GuestFolder

if TYPE_CHECKING:
    from hud.eval.docker.containers.container import Container

logger = logging.getLogger("hud.eval")

_ALWAYS = Artifact(source="/logs/artifacts")


@dataclass
class Taken:
    """The artifacts of one step, on the host.

    Attributes:
        copies: Where each one is. One that was absent is absent there too.
        left_out: What could not be copied, by its path in the container.
        listings: What each copy from `main` was made from, since a copy has tamer modes and links.
    """

    copies: list[tuple[Artifact, Path]] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)
    listings: dict[Path, Listing] = field(default_factory=dict)

    def changes(self, *, is_agents_image: bool) -> Iterator[Change]:
        """Yield what puts each back at its source. This blocks.

        In the image that the agent had, an artifact that it has deleted is deleted too.
        """
        for artifact, copy in self.copies:
            path = PurePosixPath(os.path.normpath(artifact.source).lstrip("/"))
            listing = self.listings.get(copy)
            is_gone = listing is not None and not (listing or listing.left_out)
            if is_gone and is_agents_image and artifact is not _ALWAYS:
                yield Change("remove", path)
            if copy.is_dir():
                yield Change("empty", path)
            for change in copy_of(copy, path, follows_links=False):
                yield _as_it_was(change, listing.get(change.path.relative_to(path)) if listing else None)
            if copy.is_dir() and path.parts:  # As under Harbor, tests of any user can write there.
                yield Change("folder", path, mode=0o1777 if path.name == "tmp" else 0o777)


def _as_it_was(change: Change, item: Item | None) -> Change:
    if item is None:
        return change
    if not item.is_link:
        return replace(change, mode=item.mode & 0o1777)
    # By way of `..` it could pass through a link of the verifier's.
    return change if ".." in PurePosixPath(item.target).parts else replace(change, source=item.target)


def hands_over_nothing(step: Step, instruction: str) -> bool:
    """Whether a separate verifier would get none of the work that the instruction asks for."""
    return not (step.artifacts or step.verifier.collect or _ALWAYS.source in instruction)


async def take_artifacts(
    containers: Containers, artifacts: Sequence[Artifact], hooks: Sequence[Collect], into: Path
) -> Taken:
    """Run the hooks, and copy the artifacts into a new folder. Neither fails on what the agent has done."""
    for hook in hooks:
        await _run_hook(containers, hook)
    taken = Taken()
    for position, artifact in enumerate([_ALWAYS, *artifacts]):
        source = PurePosixPath(os.path.normpath(artifact.source))
        (folder := into / str(position)).mkdir(parents=True)
        if sidecar := _sidecar(containers, artifact.service):
            left_out = await _from_sidecar(sidecar, source, artifact, folder)
        else:
            listing = await _from_main(containers, source, artifact, folder / source.name)
            taken.listings[folder / source.name], left_out = listing, listing.left_out
        taken.copies.append((artifact, folder / source.name))
        taken.left_out.update({source / path: reason for path, reason in left_out.items()})
    return taken


def _sidecar(containers: Containers, service: str) -> "Container | None":
    return containers.members.container_of(service) if containers.members and service != MAIN else None


def _is_excluded(path: PurePosixPath, artifact: Artifact) -> bool:
    """A pattern matches any run of a path's names, as for tar."""
    ends = range(len(path.parts) + 1)
    runs = (
        ["/".join(path.parts[start:end]) for end in ends for start in range(end)] if artifact.exclude else []
    )
    return any(fnmatchcase(run, it.removeprefix("./").rstrip("/")) for it in artifact.exclude for run in runs)


async def _run_hook(containers: Containers, hook: Collect) -> None:
    try:
        if sidecar := _sidecar(containers, hook.service):
            api, call = sidecar.engine.api, sidecar.engine.call
            made = await call(api.exec_create, sidecar.name, ["sh", "-c", hook.command], user=hook.user or "")
            await call(lambda: api.exec_start(made["Id"], detach=True))
            async with asyncio.timeout(hook.timeout_sec):
                while _is_running(state := await call(api.exec_inspect, made["Id"])):
                    await asyncio.sleep(0.05)
            problem = state["ExitCode"] and f"exited with code {state['ExitCode']}"
        else:
            result = await containers.run(hook.command, hook.user, hook.timeout_sec)
            problem = result.returncode != 0 and ending_of(result)
    except EngineUnreachableError:
        raise
    except (EngineError, OSError) as error:
        problem = f"failed: {error!r}"
    if problem:
        logger.warning("the command %.200r of verifier.collect %s", hook.command, problem)


def _is_running(execution: Mapping[str, Any]) -> bool:
    return bool(execution["ExitCode"] is None or execution["Running"])


async def _from_main(
    containers: Containers, source: PurePosixPath, artifact: Artifact, copy: Path
) -> Listing:
    main = containers.main
    if artifact is _ALWAYS and await main.peek(str(source)) == "empty":  # as for most tasks
        copy.mkdir()
        (listing := Listing())[TOP] = Item(stat.S_IFDIR | 0o777)
        return listing
    steps = await GuestFolder(main, "/", reader=ROOT).visit([source.relative_to("/")], "list", 0)
    # A link may be the agent's, and must give it nothing that it couldn't read.
    folder = GuestFolder(main, source, reader=None if any(it.is_link for it in steps.values()) else ROOT)
    if not artifact.exclude:
        saved = listing = await folder.walk(Walk(), copy)
    else:
        listing = await folder.walk(Walk(max_entries=1_000_000), "list")
        wanted = await in_thread(lambda: [it for it in listing if not _is_excluded(it, artifact)])
        saved = await folder.visit(wanted, copy, MAX_BYTES)
    await make_links(saved, listing, folder.top, copy, saved.left_out)
    return saved


async def _from_sidecar(
    sidecar: "Container", source: PurePosixPath, artifact: Artifact, folder: Path
) -> LeftOut:
    def fetch() -> LeftOut:
        with tempfile.TemporaryFile() as file:
            for chunk in sidecar.engine.api.get_archive(sidecar.name, str(source))[0]:
                archive.check_size(file.tell() + file.write(chunk))
            file.seek(0)
            left_out = archive.unpack(file, folder)
        for path in sorted(
            (top := folder / source.name).rglob("*") if artifact.exclude else (), reverse=True
        ):
            if _is_excluded(PurePosixPath(path.relative_to(top)), artifact):
                path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
        return left_out

    try:
        return await sidecar.engine.call(fetch)
    except EngineError as error:
        if error.status != 404:
            raise
        return LeftOut()
    except ValueError as error:
        shutil.rmtree(folder, ignore_errors=True)
        return LeftOut({PurePosixPath(): str(error)})
