"""A file's text, however an editor, a shell or a spreadsheet saved it."""

import codecs
import json
import logging
import re
from pathlib import Path

from hud.eval.common.errors import TaskFileError

logger = logging.getLogger("hud.eval")

_WESTERN = "windows-1252"
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE)
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)
_ADVICE = "save the file as UTF-8, or name its encoding, as in --encoding cp1251"


def read_text(path: Path, name: str, encoding: str | None = None) -> str:
    """Read a file as `text_of` reads bytes."""
    return text_of(path.read_bytes(), name, encoding)


def text_of(data: bytes, name: str, encoding: str | None = None, *, may_be_western: bool = False) -> str:
    """Decode a file's bytes, with plain line breaks and without a Markdown fence around the whole.

    Args:
        data: The bytes.
        name: What messages call the file.
        encoding: The encoding to use if there is no byte order mark. By default, Unicode.
        may_be_western: Whether to read what isn't Unicode as Windows-1252, as Excel's plain CSV often is.

    Raises:
        TaskFileError: The bytes are not text in that encoding.
    """
    if data.startswith(_WORKBOOK_MARKS):
        raise TaskFileError(f"{name}: this is a workbook or an archive; save the sheet as CSV UTF-8")
    text = _decode(data, name, encoding, may_be_western)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    # A fence comes along when text is copied from Markdown. Its line stays, to keep the numbering.
    return "".join(fenced.groups()) if (fenced := _FENCED.fullmatch(text)) else text


def _decode(data: bytes, name: str, encoding: str | None, may_be_western: bool) -> str:
    from bs4.dammit import UnicodeDammit  # It takes a tenth of a second to import.

    try:
        expected = codecs.lookup(encoding or json.detect_encoding(data)).name
        "".encode(expected)  # Some codecs, such as hex, are not for text.
    except LookupError:
        raise TaskFileError(f"{name}: there is no encoding {encoding!r}") from None
    if data in _EMPTY:  # The library takes an empty result for a failure.
        return ""
    # This tries encodings in order. Detectors that weigh them misread short files, even valid UTF-8.
    decoded = UnicodeDammit(data, user_encodings=[expected, _WESTERN])
    text, marked = decoded.unicode_markup or "", decoded.detector.sniffed_encoding
    used = None if decoded.contains_replacement_characters else decoded.original_encoding
    if used == (marked or expected):
        return text
    if used != _WESTERN or not may_be_western or encoding or expected != "utf-8":
        line = data.decode(marked or expected, "replace").partition("\ufffd")[0].count("\n") + 1
        raise TaskFileError(f"{name}:{line}: this is not {(marked or expected).upper()}; {_ADVICE}")
    at = next(index for index, character in enumerate(text) if not character.isascii())
    logger.warning(
        "%s:%d: this is not UTF-8, so it was read as Windows-1252: %r. If that looks wrong, %s",
        name,
        text.count("\n", 0, at) + 1,
        " ".join(text[max(at - 15, 0) : at + 30].split()),
        _ADVICE,
    )
    return text
