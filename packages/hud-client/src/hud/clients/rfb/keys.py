"""Text and the names of keys, as X keysyms."""

import re
from collections.abc import Sequence

from hud.clients.rfb.messages import key_event
from hud.protocol.errors import suggest

SHIFT = 0xFFE1
_SHIFT_RIGHT = 0xFFE2
_UNICODE = 0x0100_0000
_BEYOND_F12 = range(0xFFCA, 0xFFE1)

# X's names, the DOM's, and those that models use. Case and underscores don't count.
_NAMES_BY_KEYSYM = {
    SHIFT: "shift shiftl shiftleft",
    _SHIFT_RIGHT: "shiftr shiftright",
    0xFFE3: "ctrl control controll controlleft",
    0xFFE4: "controlr controlright",
    0xFFE5: "capslock",
    0xFFE7: "metal",
    0xFFE8: "metar",
    0xFFE9: "alt altl altleft option",
    0xFFEA: "altr altright",
    0xFFEB: "super superl meta cmd command win windows",
    0xFFEC: "superr",
    0xFE03: "altgr isolevel3shift",
    0xFE20: "isolefttab",
    0xFF08: "backspace",
    0xFF09: "tab",
    0xFF0D: "enter return",
    0xFF13: "pause",
    0xFF14: "scrolllock",
    0xFF1B: "escape esc",
    0xFF50: "home",
    0xFF51: "left arrowleft",
    0xFF52: "up arrowup",
    0xFF53: "right arrowright",
    0xFF54: "down arrowdown",
    0xFF55: "pageup pgup prior",
    0xFF56: "pagedown pgdn next",
    0xFF57: "end",
    0xFF61: "print printscreen",
    0xFF63: "insert ins",
    0xFF67: "menu contextmenu",
    0xFF7F: "numlock",
    0xFF8D: "kpenter",
    0xFFAA: "kpmultiply",
    0xFFAB: "kpadd",
    0xFFAD: "kpsubtract",
    0xFFAE: "kpdecimal",
    0xFFAF: "kpdivide",
    0xFFFF: "delete del",
    **{0xFFB0 + digit: f"kp{digit}" for digit in range(10)},
    **{0xFFBD + number: f"f{number}" for number in range(1, 25)},
    **dict(
        zip(
            b" !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~",
            re.findall(
                r"\w+",
                "space exclam quotedbl numbersign dollar percent ampersand apostrophe parenleft parenright "
                "asterisk plus comma minus period slash colon semicolon less equal greater question at "
                "bracketleft backslash bracketright asciicircum underscore grave braceleft bar braceright "
                "asciitilde",
            ),
            strict=True,
        )
    ),
}
_KEYSYMS = {name: keysym for keysym, names in _NAMES_BY_KEYSYM.items() for name in names.split()}
_TABS = {_KEYSYMS["tab"], _KEYSYMS["isolefttab"]}
_SWITCH_MODIFIERS = {_KEYSYMS[name] for name in ("alt", "altr", "metal", "metar", "super", "superr")}
_CONTROLS = {"\n": "enter", "\r": "enter", "\t": "tab", "\b": "backspace", "\x1b": "escape", "\x7f": "delete"}
_SHIFTED = dict(
    zip(
        b"abcdefghijklmnopqrstuvwxyz`1234567890-=[]\\;',./",
        b'ABCDEFGHIJKLMNOPQRSTUVWXYZ~!@#$%^&*()_+{}|:"<>?',
        strict=True,
    )
)
_NEEDS_SHIFT = frozenset(_SHIFTED.values())


def keysyms_of_text(text: str) -> list[int]:
    if not isinstance(text, str):
        raise TypeError(f"only text can be typed, not {type(text).__name__}")
    return [_character(character) for character in text.replace("\r\n", "\n")]


def keysyms_of_chord(keys: Sequence[str]) -> list[int]:
    """Return a chord's keysyms. Each key is a name, a character, or several of those joined by `+`."""
    if not keys or not all(isinstance(key, str) and key for key in keys):
        raise ValueError(f"name the keys, as in press('ctrl+c') or press('ctrl', 'c'), not {tuple(keys)!r}")
    # A `+` is itself a key where it starts the text or follows a joining one.
    names = [name for key in keys for name in re.findall(r"(?s)(.[^+]*)\+?", key)]
    # In `ctrl+C` the capital is the key's label, and asks for no Shift.
    return [_named(name.lower() if len(names) > 1 and name.isascii() else name) for name in names]


def name_of(keysym: int) -> str | None:
    """Return the name of a key that types no character, if it has one."""
    return _NAMES_BY_KEYSYM[keysym].split()[0] if keysym > 0xFF and keysym in _NAMES_BY_KEYSYM else None


def spare_key(keysym: int) -> int | None:
    """Return the first keysym of the spare key that this one needs, or None if X's US keyboard has it.

    The two cases of a Latin-1 letter share a key.
    """
    if 0x7E < keysym <= 0xFF:
        return None if chr(keysym) in "±¦" else ord(chr(keysym).lower())
    return keysym if keysym >= _UNICODE or keysym in _BEYOND_F12 else None


def switches_windows(chord: Sequence[int]) -> bool:
    """Return whether this is Alt+Tab or the like, on which a window manager opens its switcher."""
    return chord[-1] in _TABS and not _SWITCH_MODIFIERS.isdisjoint(chord)


def with_shift(keysyms: Sequence[int]) -> list[int]:
    """Add Shift as a US keyboard would. Where Shift contradicts a keysym, servers press Caps Lock."""
    chord: list[int] = []
    for keysym in keysyms:
        if SHIFT in chord or _SHIFT_RIGHT in chord:
            chord.append(_SHIFTED.get(keysym, keysym))
        else:
            chord += [SHIFT, keysym] if keysym in _NEEDS_SHIFT else [keysym]
    return chord


def down(keysyms: Sequence[int]) -> bytes:
    return b"".join(key_event(keysym, down=True) for keysym in keysyms)


def up(keysyms: Sequence[int]) -> bytes:
    return b"".join(key_event(keysym, down=False) for keysym in reversed(keysyms))


def stroke(*keysyms: int) -> bytes:
    chord = with_shift(keysyms)
    return down(chord) + up(chord)


def _named(name: str) -> int:
    if len(name) == 1:
        return _character(name)
    if (plain := re.sub(r"[\s_-]", "", name).lower()) in _KEYSYMS:
        return _KEYSYMS[plain]
    if len(name.strip()) == 1:
        return _character(name.strip())
    raise ValueError(f"unknown key {name!r}; {suggest(plain, _KEYSYMS)}")


def _character(character: str) -> int:
    if character in _CONTROLS:
        return _KEYSYMS[_CONTROLS[character]]
    code = ord(character)
    if code < 0x20 or 0x80 <= code < 0xA0 or 0xD800 <= code < 0xE000:
        raise ValueError(
            f"no key types U+{code:04X}; for a control character, press a chord such as 'ctrl+c'"
        )
    return code if code <= 0xFF else _UNICODE + code
