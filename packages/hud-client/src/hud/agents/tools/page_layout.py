"""What a page's accessibility tree leaves out: where its elements are, and which take clicks."""

from dataclasses import dataclass, field
from typing import Any, Self

from hud.agents.tools.tabs import Tabs

_ELEMENT = 1
_HINTS = ("id", "class", "title")
_NOT_TARGETS = ("HTML", "BODY", "LABEL")


@dataclass
class Layout:
    """Elements, by the browser's ids for them.

    Attributes:
        in_view: Those of the top document that begin inside the window.
        clickable: Those that handle clicks or show a hand, each with a few of its attributes.
        order: Each one's document, and its place in that.
    """

    in_view: set[int] = field(default_factory=set)
    clickable: dict[int, dict[str, str]] = field(default_factory=dict)
    order: dict[int, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    async def of(cls, tabs: Tabs) -> Self:
        layout, window = cls(), (await tabs.send("Page.getLayoutMetrics"))["layoutViewport"]
        snapshot = await tabs.send("DOMSnapshot.captureSnapshot", computedStyles=["cursor"])
        top, height = window["pageY"], window["clientHeight"]
        for number, document in enumerate(snapshot["documents"]):
            layout.order |= {it: (number, at) for at, it in enumerate(document["nodes"]["backendNodeId"])}
            layout._add_clickable(document, snapshot["strings"], window["clientWidth"] * height / 2)
        for document in snapshot["documents"][:1]:
            ids, boxes = document["nodes"]["backendNodeId"], document["layout"]
            places = zip(boxes["nodeIndex"], boxes["bounds"], strict=True)
            layout.in_view = {ids[node] for node, box in places if top <= box[1] < top + height}
        return layout

    def _add_clickable(self, document: dict[str, Any], strings: list[str], largest: float) -> None:
        """A larger element is an app's root or a backdrop, which hears of the clicks in it."""
        nodes, boxes = document["nodes"], document["layout"]
        listening = set(nodes.get("isClickable", {}).get("index", ()))
        shown = list(zip(boxes["nodeIndex"], boxes["bounds"], boxes["styles"], strict=True))
        hands = {node for node, _, styles in shown if styles and strings[styles[0]] == "pointer"}
        for node, (*_, width, height), _ in shown:
            takes_clicks = node in listening or (node in hands and nodes["parentIndex"][node] not in hands)
            name = strings[nodes["nodeName"][node]]
            is_target = nodes["nodeType"][node] == _ELEMENT and name not in _NOT_TARGETS and name[0] != ":"
            if takes_clicks and is_target and 0 < width * height <= largest:
                words = [strings[it] if it >= 0 else "" for it in nodes["attributes"][node]]
                pairs = zip(words[::2], words[1::2], strict=True)
                self.clickable[nodes["backendNodeId"][node]] = {key: it for key, it in pairs if key in _HINTS}
