"""The mouse, the keyboard and the form fields of a browser's active tab."""

from typing import Any

from hud.agents.tools.tabs import Tabs
from hud.agents.tools.tool import ToolError
from hud.clients.cdp import CDPError
from hud.clients.rfb.client import Point
from hud.clients.rfb.keys import keysyms_of_chord

_MODIFIERS = {"Alt": 1, "Control": 2, "Meta": 4, "Shift": 8}
_BUTTONS = {"left": 1, "right": 2, "middle": 4}
_KEY_CODES = {
    "Backspace": 8,
    "Tab": 9,
    "Enter": 13,
    "Shift": 16,
    "Control": 17,
    "Alt": 18,
    "Escape": 27,
    "PageUp": 33,
    "PageDown": 34,
    "End": 35,
    "Home": 36,
    "Insert": 45,
    "Delete": 46,
    "Meta": 91,
    "ArrowLeft": 37,
    "ArrowUp": 38,
    "ArrowRight": 39,
    "ArrowDown": 40,
    **{f"F{number}": 111 + number for number in range(1, 13)},
}
# Through X's keysyms, so that a key has the same names here as on a desktop.
_NAMED = {keysyms_of_chord([name])[0]: name for name in _KEY_CODES}
_UNICODE = 0x0100_0000
# Longer text is pasted, which is quick but sends no key events.
_MAX_TYPED = 500
_DRAG_STEPS = 8
_DRAG_HOVERS = 2
_SET_VALUE = """function (value) {
  let field = this.nodeType === 1 ? this : this.parentElement;
  field = field.closest("select") ?? field.closest("label")?.control ?? field;
  if (field.disabled || field.readOnly) return "The field is disabled or read-only.";
  let outermost = field;
  while (outermost.getRootNode().host) outermost = outermost.getRootNode().host;
  const modals = [...field.ownerDocument.querySelectorAll("dialog:modal")];
  if (modals.length && !modals.some(it => it.contains(outermost))) return "A dialog covers the field.";
  if (field.type === "checkbox" || field.type === "radio") {
    if (field.checked !== !/^(false|off|no|0|)$/i.test(value)) field.click();
    return;
  }
  if (field.tagName === "SELECT") {
    const isShown = it =>
      it === field || getComputedStyle(it).display !== "none" && isShown(it.parentElement);
    const plain = text => text.split(/\\s+/).join(" ").trim();
    const options = [...field.options].filter(it => !it.matches(":disabled") && isShown(it));
    const chosen = options.find(it => plain(it.label) === plain(value))
      ?? options.find(it => it.value === value);
    if (!chosen) return "The options are: " + options.map(it => it.label).join(", ");
    chosen.selected = true;
  } else if (field.tagName === "INPUT" || field.tagName === "TEXTAREA") {
    field.focus();
    // The prototype's setter, since frameworks replace the element's own and ignore what is set through it.
    Object.getOwnPropertyDescriptor(Object.getPrototypeOf(field), "value").set.call(field, value);
    if (value && !field.value) return `That is no value for a field of type ${field.type}.`;
  } else if (field.isContentEditable) {
    field.textContent = value;
  } else {
    return "The element is not a form field.";
  }
  for (const type of ["input", "change"]) field.dispatchEvent(new Event(type, {bubbles: true}));
}"""
_MOST_AIMS = 4
# How far from an element's centre a click would reach it, or null if none would.
_AIM = """function (isControl) {
  if (this.nodeType !== 1) return [0, 0];
  const [box] = this.getClientRects(), area = ({width, height}) => width * height;
  if (!box) return [0, 0];
  const reaches = ([dx, dy]) => {
    const [x, y] = [box.left + box.width / 2 + dx, box.top + box.height / 2 + dy];
    const hit = this.getRootNode().elementFromPoint(x, y);
    if (hit && hit.closest("label")?.control === this) return true;
    if (!this.contains(hit)) return false;
    const inner = hit.closest("a[href], button, input, select, textarea, [role=button], [onclick]");
    const isOther = isControl && inner && inner !== this && this.contains(inner);
    return !isOther || area(inner.getBoundingClientRect()) > area(box) / 2;
  };
  const steps = [0, -0.25, 0.25, -0.45, 0.45];
  return steps.flatMap(y => steps.map(x => [x * box.width, y * box.height])).find(reaches) ?? null;
}"""
_COVERED = "Something else is at the element's place, and may have taken the click."
# The browser draws such a list outside the page, where no mouse event of ours reaches.
_HAS_OPEN_MENU = """(() => {
  let field = document.activeElement;
  for (let inner; inner = (field?.shadowRoot ?? field?.contentDocument)?.activeElement; ) field = inner;
  return field?.matches("select:open") && getComputedStyle(field).appearance !== "base-select";
})()"""


class PageInput:
    """Input to the active tab. Points are in the page's own pixels."""

    def __init__(self, tabs: Tabs) -> None:
        self._tabs = tabs

    async def centre(self, node: int) -> Point:
        try:
            await self._tabs.send("DOM.scrollIntoViewIfNeeded", backendNodeId=node)
            quads = (await self._tabs.send("DOM.getContentQuads", backendNodeId=node))["quads"]
        except CDPError as error:
            if "layout object" not in error.message:
                raise
            quads = []
        if not quads:
            raise ToolError("The element is not visible. To choose an option of a menu, use form_input.")
        return sum(quads[0][0::2]) / 4, sum(quads[0][1::2]) / 4

    async def aim(self, node: int, *, is_control: bool) -> Point:
        """Move the pointer onto an element, and follow it if that shifts the page, as leaving a menu does."""
        point: Point | None = None
        for _ in range(_MOST_AIMS):
            (x, y), offset = await self.centre(node), (await self.call(node, _AIM, is_control)).get("value")
            last, point = point, (x + offset[0], y + offset[1]) if offset else (x, y)
            if point == last:
                break
            await self.move(point)
        if offset is None:
            self._tabs.notes.append(_COVERED)
        assert point is not None
        return point

    async def call(self, node: int, function: str, *arguments: object) -> dict[str, Any]:
        """Run a function with an element as its `this`, and give CDP's description of the result."""
        return await self._tabs.call(await self._tabs.object_of(node), function, *arguments)

    async def has_open_menu(self) -> bool:
        """Whether the list of a `<select>` is open."""
        return await self._tabs.evaluate(_HAS_OPEN_MENU) is True

    async def move(self, point: Point, **fields: Any) -> None:
        await self._mouse("mouseMoved", point, **fields)

    async def click(self, point: Point, button: str, count: int, hold: str | None) -> None:
        modifiers = _modifiers(_keys(hold) if hold else [])
        await self.move(point)
        for number in range(1, count + 1):
            fields = {"button": button, "clickCount": number, "modifiers": modifiers}
            await self._mouse("mousePressed", point, buttons=_BUTTONS[button], **fields)
            await self._mouse("mouseReleased", point, **fields)

    async def drag(self, start: Point, end: Point) -> None:
        await self.move(start)
        await self._mouse("mousePressed", start, button="left", buttons=1, clickCount=1)
        for step in range(1, _DRAG_STEPS + 1):
            x, y = (one + (other - one) * step / _DRAG_STEPS for one, other in zip(start, end, strict=True))
            await self.move((x, y), button="left", buttons=1)
        # A page gets `dragenter` on arrival, and accepts a drop only in the `dragover` that follows.
        for _ in range(_DRAG_HOVERS):
            await self.move(end, button="left", buttons=1)
        await self._mouse("mouseReleased", end, button="left", clickCount=1)

    async def scroll(self, point: Point, dx: float, dy: float) -> None:
        await self._mouse("mouseWheel", point, deltaX=dx, deltaY=dy)

    async def type(self, text: str) -> None:
        if len(text) > _MAX_TYPED:
            await self._tabs.send("Input.insertText", text=text)
            return
        for character in text.replace("\r\n", "\n"):
            if character in "\n\t" or " " <= character <= "~":
                await self._strike([{"\n": "Enter", "\t": "Tab"}.get(character, character)])
            else:
                await self._tabs.send("Input.insertText", text=character)

    async def press(self, chords: str) -> None:
        """Press chords one after another, as in `ctrl+a Delete`."""
        for keys in [_keys(chord) for chord in chords.split() or [chords]]:
            await self._strike(keys)

    async def set_value(self, node: int, value: str) -> None:
        if await self.has_open_menu():  # Or its list would put the old value back as it closes.
            await self.press("Escape")
        result = await self.call(node, _SET_VALUE, value)
        if problem := result.get("value") or result.get("description"):
            raise ToolError(problem)

    async def _mouse(self, kind: str, point: Point, **fields: Any) -> None:
        await self._tabs.send("Input.dispatchMouseEvent", type=kind, x=point[0], y=point[1], **fields)

    async def _strike(self, keys: list[str]) -> None:
        events = [_key_event(key, _modifiers(keys[: position + 1])) for position, key in enumerate(keys)]
        for event in events:
            await self._tabs.send("Input.dispatchKeyEvent", type="keyDown", **event)
        for event in reversed(events):
            await self._tabs.send("Input.dispatchKeyEvent", type="keyUp", **event)


def _keys(chord: str) -> list[str]:
    try:
        keysyms = keysyms_of_chord([chord])
    except ValueError as error:
        raise ToolError(str(error)) from None
    if any(0xFF < keysym < _UNICODE and keysym not in _NAMED for keysym in keysyms):
        raise ToolError(f"A browser can't be sent {chord!r}.")
    return [_NAMED.get(keysym) or chr(keysym % _UNICODE) for keysym in keysyms]


def _modifiers(keys: list[str]) -> int:
    return sum(_MODIFIERS.get(key, 0) for key in set(keys))


def _key_event(key: str, modifiers: int) -> dict[str, Any]:
    event: dict[str, Any] = {"key": key, "modifiers": modifiers}
    if key in _KEY_CODES:
        event |= {
            "windowsVirtualKeyCode": _KEY_CODES[key],
            "code": key + ("Left" if key in _MODIFIERS else ""),
        }
    elif key.isascii() and (key.isalnum() or key == " "):
        code = "Space" if key == " " else ("Digit" if key.isdigit() else "Key") + key.upper()
        event |= {"windowsVirtualKeyCode": ord(key.upper()), "code": code}
    if modifiers in (0, _MODIFIERS["Shift"]) and (key == "Enter" or len(key) == 1):
        event["text"] = "\r" if key == "Enter" else key.upper() if modifiers and key.isascii() else key
    return event
