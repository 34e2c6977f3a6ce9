"""Giving files to a page's file input."""

import itertools
import posixpath
import re
from collections.abc import Sequence

from hud.agents.tools.tabs import Tabs
from hud.agents.tools.tool import ToolError

_NO_INPUT = "There is no file input to fill. Give the `ref` of one, or of a button that asks for a file."
_KIND = "function () { return this.type === 'file' && !this.disabled ? this.multiple : null }"
_IS_READABLE = """function () {
  const [file] = this.files;
  return (file.size ? file.slice(0, 1) : file).arrayBuffer().then(() => true, () => false);
}"""
_SET_TEXT = """async function (name, text) {
  const types = {csv: "text/csv", html: "text/html", json: "application/json", svg: "image/svg+xml"};
  const transfer = new DataTransfer();
  transfer.items.add(new File([text], name, {type: types[name.split(".").pop()] ?? "text/plain"}));
  this.files = transfer.files;
  for (const type of ["input", "change"]) this.dispatchEvent(new Event(type, {bubbles: true}));
}"""


class Uploads:
    """Only files at or under the `allowed` paths are given, since a browser can read others too.

    The last of those is the folder of downloads.
    """

    def __init__(self, tabs: Tabs, allowed: Sequence[str]) -> None:
        self._tabs, self._allowed = tabs, list(allowed)

    async def is_input(self, node: int) -> bool:
        return await self._call(await self._tabs.object_of(node), _KIND) is not None

    async def give(self, node: int | None, paths: Sequence[str], text: str | None) -> None:
        """Fill an input. With `text`, it gets a new file that holds that, whose name is the one path."""
        if (
            node is None
            or (takes_several := await self._call(field := await self._tabs.object_of(node), _KIND)) is None
        ):
            raise ToolError(_NO_INPUT)
        if len(paths) > 1 and not (takes_several and text is None):
            raise ToolError("Give one file.")
        if text is None:
            await self._tabs.send(
                "DOM.setFileInputFiles", objectId=field, files=[await self._find(it) for it in paths]
            )
        else:
            await self._call(field, _SET_TEXT, posixpath.basename(paths[0]), text)

    async def saved_name(self, name: str) -> str:
        """Give the name of the latest download that was to have this one. A browser numbers the repeats."""
        stem, ending = re.split(r"(?=(?:\.tar)?\.[^.]*$|$)", name, maxsplit=1)
        for number in itertools.count(1):
            repeat = f"{stem} ({number}){ending}"
            if not (self._allowed and await self._is_file(f"{self._allowed[-1]}/{repeat}")):
                break
            name = repeat
        return name

    async def _find(self, path: str) -> str:
        """A relative path is looked for in each allowed folder, and among the allowed files' names."""
        path = path.removeprefix("file://")
        for top in self._allowed:
            for base in (top, posixpath.dirname(top)):
                whole = posixpath.normpath(posixpath.join(base, path))
                if f"{whole}/".startswith(f"{top.rstrip('/')}/") and await self._is_file(whole):
                    return whole
        places = ", ".join(self._allowed) or "nowhere"
        raise ToolError(
            f"There is no file {path!r:.200} to upload. Files can come from {places}, or be made of `value`."
        )

    async def _is_file(self, path: str) -> bool:
        """An input takes any path, so it is tried on one that the page doesn't see."""
        expression = "Object.assign(document.createElement('input'), {type: 'file'})"
        trial = (await self._tabs.send("Runtime.evaluate", expression=expression))["result"]["objectId"]
        await self._tabs.send("DOM.setFileInputFiles", objectId=trial, files=[path])
        return await self._call(trial, _IS_READABLE) is True

    async def _call(self, target: str, function: str, *arguments: str) -> object:
        return (await self._tabs.call(target, function, *arguments)).get("value")
