"""Viewing and editing files for a model."""

import asyncio
import posixpath
import shlex
from typing import Literal

from pydantic import Field

from hud.agents.blocks import acceptable, image_of
from hud.agents.tools.tool import Arguments, Output, ToolError, required
from hud.agents.types import ToolAgentConfig
from hud.clients.ssh import SSHClient

_MAX_FILE_BYTES = 16 * 1024 * 1024
_MAX_PATH = 4096
_CONTEXT_LINES = 4
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")


class Edit(Arguments):
    """View, create and edit files. `view` shows a file with line numbers, an image, or a folder's contents.
    `create` writes a whole file. `str_replace` replaces text that occurs exactly once. `insert` adds lines.
    """

    command: Literal["view", "create", "str_replace", "insert"]
    path: str = Field(description="Absolute, or relative to the folder that the shell starts in.")
    view_range: list[int] | None = Field(
        None, min_length=2, max_length=2, description="view: the first and last line, from 1; -1 is the end."
    )
    file_text: str | None = Field(None, description="create: the file's content.")
    old_str: str | None = Field(None, description="str_replace: the exact text to replace.")
    new_str: str | None = Field(None, description="str_replace: what to put in its place.")
    insert_line: int | None = Field(None, description="insert: the line to insert after; 0 is the start.")
    insert_text: str | None = Field(None, description="insert: the lines to add.")


class Files:
    """File operations through shell commands. Surrogate escapes preserve the bytes that aren't UTF-8."""

    def __init__(self, ssh: SSHClient, config: ToolAgentConfig) -> None:
        self._ssh = ssh
        self._timeout = config.tool_timeout_seconds

    async def read(self, path: str) -> bytes:
        content = await self._run(f"head -c {_MAX_FILE_BYTES + 1} {_operand(path)}")
        if len(content) > _MAX_FILE_BYTES:
            raise ToolError(f"{path} has over {_MAX_FILE_BYTES >> 20} MiB. Use the shell for it.")
        return content

    async def read_text(self, path: str) -> str:
        return (await self.read(path)).decode(errors="surrogateescape")

    async def write_text(self, path: str, text: str) -> None:
        folder = _operand(posixpath.dirname(path) or ".")
        await self._run(f"mkdir -p {folder} && cat > {_operand(path)}", text.encode(errors="surrogateescape"))

    async def remove(self, path: str) -> None:
        await self._run(f"rm {_operand(path)}")

    async def listing(self, path: str) -> str:
        """List two levels of a folder, without hidden files. Anything but a folder gives an empty string."""
        folder = _operand(path.rstrip("/") + "/" if path else "")
        find = f"find {folder} -mindepth 1 -maxdepth 2 -name '.*' -prune -o -print"
        found = await self._run(f"if [ -d {folder} ]; then echo {folder}; {find} | sort; fi")
        return found.decode(errors="replace")

    async def _run(self, command: str, content: bytes = b"") -> bytes:
        try:
            done = await self._ssh.run(
                command, input=content, timeout=self._timeout, encoding=None, max_output=2 * _MAX_FILE_BYTES
            )
        except TimeoutError:
            raise ToolError(f"The file did not respond within {self._timeout:g} s.") from None
        assert isinstance(done.stdout, bytes) and isinstance(done.stderr, bytes)
        if done.returncode != 0:
            raise ToolError(done.stderr.decode(errors="replace").strip() or f"Exit code {done.returncode}")
        return done.stdout


class Editor:
    """The file editor tool of one run."""

    def __init__(self, ssh: SSHClient, config: ToolAgentConfig) -> None:
        self._files = Files(ssh, config)

    async def edit(self, given: Edit) -> Output:
        path, command = given.path, given.command
        if command == "view":
            return await self._view(path, given.view_range)
        if command == "create":
            await self._files.write_text(path, required(given.file_text, "file_text", command))
            return Output(f"Wrote {path}.")
        text = await self._files.read_text(path)
        if command == "str_replace":
            start, old, new = _replacement(
                text, required(given.old_str, "old_str", command), given.new_str or ""
            )
        else:
            lines = given.new_str if given.insert_text is None else given.insert_text
            after = required(given.insert_line, "insert_line", command)
            start, old, new = _insertion(text, after, required(lines, "insert_text", command))
        text = text[:start] + new + text[start + len(old) :]
        await self._files.write_text(path, text)
        first = text.count("\n", 0, start) + 1
        shown = _numbered(text, max(1, first - _CONTEXT_LINES), first + new.count("\n") + _CONTEXT_LINES)
        return Output(f"Edited {path}:\n{shown}")

    async def _view(self, path: str, lines: list[int] | None) -> Output:
        if listing := await self._files.listing(path):
            return Output(listing)
        content = await self._files.read(path)
        if path.lower().endswith(_IMAGES):
            try:
                return Output(images=[await asyncio.to_thread(acceptable, image_of(content, ""))])
            except ValueError as error:
                raise ToolError(f"{path} can't be shown: {error}") from None
        if b"\0" in content:
            raise ToolError(f"{path} is not a text file.")
        text = content.decode(errors="replace")
        count = len(_lines(text))
        first, last = lines or (1, -1)
        if lines and not (1 <= first <= max(count, 1) and (last == -1 or last >= first)):
            raise ToolError(f"view_range {lines} is not a range of this file's {count} lines.")
        return Output(_numbered(text, first, count if last == -1 else last) or f"{path} is empty.")


def _replacement(text: str, old: str, new: str) -> tuple[int, str, str]:
    if not old:
        raise ToolError("old_str is empty.")
    if "\r\n" in text and "\r" not in old + new and (old not in text or "\n" not in old):
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")  # The model can't see line endings.
    if (start := text.find(old)) < 0:
        raise ToolError("old_str is not in the file. It must match exactly, whitespace included.")
    if (again := text.find(old, start + 1)) >= 0:
        one, other = (text.count("\n", 0, position) + 1 for position in (start, again))
        raise ToolError(f"old_str occurs more than once, on lines {one} and {other}. Include more around it.")
    return start, old, new


def _insertion(text: str, after: int, new: str) -> tuple[int, str, str]:
    lines = _lines(text)
    if not 0 <= after <= len(lines):
        raise ToolError(f"insert_line is from 0 to {len(lines)}, not {after}.")
    start = sum(len(line) + 1 for line in lines[:after])
    new = ("\n" if start > len(text) else "") + new.removesuffix("\n") + "\n"
    if "\r\n" in text and "\r" not in new:
        new = new.replace("\n", "\r\n")
    return min(start, len(text)), "", new


def _lines(text: str) -> list[str]:
    """Split at newlines only, as the shell's tools do. `splitlines` also breaks at form feeds."""
    return text.removesuffix("\n").split("\n") if text else []


def _numbered(text: str, first: int, last: int) -> str:
    lines = (line.removesuffix("\r") for line in _lines(text)[first - 1 : last])
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, first))


def _operand(path: str) -> str:
    if not path or "\0" in path or len(path) > _MAX_PATH:
        raise ToolError(f"{path!r:.200} is not a path.")
    if path.startswith("~/"):
        return '"$HOME"' + shlex.quote(path[1:])
    # With a leading ./ no name is taken for an option.
    return shlex.quote(path if path.startswith(("/", "./")) else f"./{path}")
