"""Copying a gym's artifacts to the host, from where they go to its verifier as any others do."""

import json
from pathlib import Path

from hud.eval.containers.attached import AttachedContainer
from hud.protocol.gym import Artifact, ChangedFiles
from hud.sandbox.agent_files import MAX_BYTES, MAX_ENTRIES, LeftOut
from hud.sandbox.changes import changes_in, size_of, starting_point
from hud.sandbox.folder import Folder, Listing, Walk, make_links
from hud.sandbox.guest_folder import GuestFolder


class GymArtifacts:
    """The artifacts of one row, in its running container.

    Attributes:
        named: Their paths there, in the shape that the row gave them.
    """

    def __init__(self, sandbox: AttachedContainer, given: list[Artifact] | dict[str, Artifact]) -> None:
        self._sandbox = sandbox
        self._artifacts = list(given.values()) if isinstance(given, dict) else given
        paths = [it.changes_in if isinstance(it, ChangedFiles) else it for it in self._artifacts]
        self._folders = [GuestFolder(sandbox, path) for path in paths]
        self.named = dict(zip(given, paths, strict=True)) if isinstance(given, dict) else paths
        self._before: dict[Folder, Listing] = {}

    async def note_start(self) -> None:
        """List the folders whose changes are wanted, as the agent will find them."""
        for artifact, folder in zip(self._artifacts, self._folders, strict=True):
            if isinstance(artifact, ChangedFiles):
                self._before[folder] = await starting_point(folder, ())

    async def fetch(self, into: Path) -> tuple[list[Path], LeftOut]:
        """End the agent's processes, and copy the artifacts. Give each one's copy, and what was left out."""
        await self._sandbox.end_processes()
        copies, left_out, room, entries = [], LeftOut(), MAX_BYTES, MAX_ENTRIES
        for position, folder in enumerate(self._folders):
            copies.append(copy := into / str(position) / folder.top.name)
            copy.parent.mkdir()
            if folder in self._before:
                saved = await _save_changes(folder, self._before[folder], copy, room)
            else:
                saved = await folder.walk(Walk(max_entries=entries, max_bytes=room), copy)
                await make_links(saved, saved, folder.top, copy, saved.left_out)
            room, entries = room - size_of(saved), max(entries - len(saved), 0)
            left_out.update({folder.top.name / path: reason for path, reason in saved.left_out.items()})
        return copies, left_out


async def _save_changes(folder: Folder, before: Listing, copy: Path, max_bytes: int) -> Listing:
    changes, files = await changes_in(folder, before, ()), copy / "files"
    files.mkdir(parents=True)
    saved = await folder.visit([*changes.written, *changes.new_folders], files, max_bytes)
    saved.left_out.update(changes.listing.left_out)
    await make_links(saved, changes.listing, folder.top, files, saved.left_out)
    # A file that can't be copied counts as deleted, so that spoiling one never brings back the original.
    deleted = {*changes.deleted, *(it for it in changes.written if it in saved.left_out and it in before)}
    # So does whatever a copy could not simply be written over.
    for path in before.keys() & changes.written:
        if before[path].is_folder or before[path].is_link or changes.listing[path].is_link:
            deleted.add(path)
    (copy / "deleted.json").write_text(json.dumps(sorted(map(str, deleted))))
    return saved
