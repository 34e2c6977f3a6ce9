"""A page as text: its accessibility tree, with a reference for each element that can be acted on."""

import json
from bisect import bisect
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from hud.agents.tools.long_pages import Line
from hud.agents.tools.page_layout import Layout
from hud.agents.tools.tabs import Tabs
from hud.agents.tools.tool import ToolError
from hud.clients.cdp import CDPError

_Node = dict[str, Any]

_CONTROLS = {
    *("button", "checkbox", "combobox", "link", "listbox", "menuitem", "menuitemcheckbox", "menuitemradio"),
    *("option", "radio", "searchbox", "slider", "spinbutton", "switch", "tab", "textbox", "treeitem"),
}
_WRAPPERS = {"generic", "none", "paragraph", "LabelText", "MenuListPopup", "RootWebArea", "rowgroup"}
_NOISE = {"InlineTextBox", "LineBreak", "ListMarker"}
_STATES = ("checked", "selected", "pressed", "expanded", "disabled", "required", "focused")
_MAX_URL = 300
_MAX_HINT = 60


class Outline:
    """A reader of pages as text. It never reuses a reference, so a stale one can't hit the wrong element.

    `controls` has the browser's ids of the elements that it has shown as taking clicks.
    """

    def __init__(self, tabs: Tabs) -> None:
        self._tabs = tabs
        self._refs: dict[tuple[str, int], str] = {}
        self._nodes: dict[str, tuple[str, int]] = {}
        self.controls: set[int] = set()

    async def node(self, ref: str) -> int:
        """Return the browser's id for the element with this reference, or raise `ToolError`."""
        known = self._nodes.get("ref_" + ref.strip("[] ").removeprefix("ref_"))
        if known is None or known[0] != await self._document():
            raise ToolError(f"{ref!r:.50} is not on this page. Read the page for its references.")
        return known[1]

    async def read(
        self, within: str | None = None, *, controls_only: bool = False, depth: int | None = None
    ) -> list[Line]:
        document, lines, layout = await self._document(), list[Line](), await Layout.of(self._tabs)
        nodes, unlisted, places = await self._tree(), dict(layout.clickable), []
        site = "{}://{}/".format(*urlsplit(_states(next(iter(nodes.values()))).get("url") or ""))
        start = await self.node(within) if within else None
        root = (
            next((it for it in nodes.values() if it.get("backendDOMNodeId") == start), None)
            if start
            else None
        )
        # Not by recursion, since a page may be nested to any depth.
        stack = [(nodes, root or next(iter(nodes.values())), 0, "")]
        while stack:
            nodes, node, level, label = stack.pop()
            role, name = _value(node, "role"), _value(node, "name").strip()
            if role in _NOISE or (depth is not None and level >= depth):
                continue
            is_control = role in _CONTROLS or (_states(node).get("focusable") and role != "RootWebArea")
            element = node.get("backendDOMNodeId", 0)
            hints = None if node.get("ignored") else unlisted.pop(element, None)
            if hints is not None and role in _WRAPPERS:
                role, is_control = "clickable" + ("" if name else _hinted(hints)), True
            is_control = is_control or hints is not None
            self.controls.update([element] * bool(is_control))
            is_repeated = role == "StaticText" and name in label
            is_empty = role == "RootWebArea" or (role in _WRAPPERS and not name and not is_control)
            if not (node.get("ignored") or is_repeated or is_empty or (controls_only and not is_control)):
                places.append((layout.order.get(element, (-1, 0)), len(lines)))
                lines.append(
                    Line(self._line(document, node, role, name, site), level, element in layout.in_view)
                )
                level, label = level + 1, f"{name}\n{_value(node, 'value')}"
            children = [nodes[it] for it in node.get("childIds", ()) if it in nodes]
            if role == "Iframe" and (inner := await self._frame(node)):
                nodes, children = inner, [next(iter(inner.values()))]
            stack += [(nodes, child, level, label) for child in reversed(children)]
        if within or depth or not unlisted:
            return lines
        # The tree lacks some, such as icons. Each goes after the line that comes before it in the page.
        places.sort()
        following = defaultdict[int, list[Line]](list)
        for element, hints in unlisted.items():
            before = bisect(places, (layout.order[element], 0))
            at = places[before - 1][1] if before else -1
            text = self._line(document, {"backendDOMNodeId": element}, "clickable" + _hinted(hints), "", site)
            following[at].append(Line(text, lines[at].level if before else 0, element in layout.in_view))
        return following[-1] + [it for at, line in enumerate(lines) for it in (line, *following[at])]

    def _line(self, document: str, node: _Node, role: str, name: str, site: str) -> str:
        words = ["text" if role == "StaticText" else role]
        if name:
            words.append(json.dumps(name, ensure_ascii=False))
        if value := _value(node, "value"):
            words.append(f"value={json.dumps(value, ensure_ascii=False)}")
        states = _states(node)
        if role == "link" and (url := states.get("url")):
            url = "/" + url.removeprefix(site) if url.startswith(site) else url
            words.append(
                f"href={json.dumps(url[:_MAX_URL] + '…' * (len(url) > _MAX_URL), ensure_ascii=False)}"
            )
        words += [state for state in _STATES if states.get(state) not in (None, False, "false")]
        if "backendDOMNodeId" in node:
            key = document, node["backendDOMNodeId"]
            ref = self._refs.setdefault(key, f"ref_{len(self._refs) + 1}")
            self._nodes[ref] = key
            words.append(f"[{ref}]")
        return " ".join(words)

    async def _document(self) -> str:
        frame = (await self._tabs.send("Page.getFrameTree"))["frameTree"]["frame"]
        return f"{frame['id']} {frame['loaderId']}"

    async def _tree(self, **where: str) -> dict[str, _Node]:
        return {
            it["nodeId"]: it
            for it in (await self._tabs.send("Accessibility.getFullAXTree", **where))["nodes"]
        }

    async def _frame(self, node: _Node) -> dict[str, _Node] | None:
        """Return an iframe's tree, or None if it is of another site and so lives in another process."""
        with suppress(CDPError, KeyError):
            element = await self._tabs.send("DOM.describeNode", backendNodeId=node["backendDOMNodeId"])
            return await self._tree(frameId=element["node"]["frameId"])
        return None


def _hinted(attributes: dict[str, str]) -> str:
    return "".join(
        f" {key}={json.dumps(it[:_MAX_HINT], ensure_ascii=False)}" for key, it in attributes.items() if it
    )


def _value(node: _Node, field: str) -> str:
    return str(node.get(field, {}).get("value", ""))


def _states(node: _Node) -> dict[str, Any]:
    return {it["name"]: it["value"].get("value") for it in node.get("properties", ())}
