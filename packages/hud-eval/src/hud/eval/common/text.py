"""A file's text, however an editor, a shell or a spreadsheet saved it."""

import codecs
import logging
import re
from pathlib import Path

from hud.eval.common.errors import TaskFileError

logger = logging.getLogger("hud.eval")

# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)
# What other code pages, or UTF-8 with a damaged byte, look like when they are read as Windows-1252.
_NOT_WESTERN = re.compile(
    r"""[\ufffd\u0192\u02c6\u02dc\u2020\u2021\u2039\u203a\u201a¤¦¨¬¯\xb8ŠšŽžŸÐðÝýÞþ]
    | [À-ÿ]{3} | (?<![A-Za-z])[À-ÿŒœ]{2}(?![A-Za-z]) | [a-z][À-ÖØ-Ý] | [ÂÃ][^\x00-\x7fÀ-ÿ] | [^\x00-\x7f]{4}
    | [A-Za-z][¡-¶¹-¿][a-z] | [^\x00-\x7f][¢-©¹-¾] | [¢-©¹-¾][À-ÿ]
    | [^\x00-\x7f][@\\^`{~]""",
    re.VERBOSE,
)


def read_text(path: Path, name: str, encoding: str | None = None, *, may_be_western: bool = False) -> str:
    """With `may_be_western`, what isn't Unicode may be Windows-1252, as Excel's plain CSV often is."""
    data = path.read_bytes()
    if data.startswith(_WORKBOOK_MARKS):
        raise TaskFileError(f"{name}: this is a workbook or an archive; save the sheet as CSV UTF-8")
    declared = next((declared for mark, declared in _MARKS.items() if data.startswith(mark)), encoding)
    codec = declared or _unmarked(data)
    try:
        text = data.decode(codec)
    except LookupError:
        raise TaskFileError(f"{name}: there is no encoding {codec!r}") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(codec, "replace").count("\n") + 1
        text = data.decode("cp1252", "replace")
        if declared or codec != "utf-8" or not may_be_western or _NOT_WESTERN.search(text):
            raise TaskFileError(
                f"{name}:{line}: this is not {codec.upper()}; save the file as UTF-8, "
                "or name its encoding, as in --encoding cp1251"
            ) from None
        sample = text[max(error.start - 15, 0) : error.start + 15]
        logger.warning(
            "%s:%d: this is not UTF-8, so it was read as Windows-1252: %r",
            name,
            line,
            " ".join(sample.split()),
        )
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    # A fence comes along when text is copied from Markdown. Its line stays, to keep the numbering.
    return "".join(fenced.groups()) if (fenced := _FENCED.fullmatch(text)) else text


def _unmarked(data: bytes) -> str:
    if 0 not in data[:2]:
        return "utf-8"
    return "utf-16-be" if data[0] == 0 else "utf-16-le"
