r"""Finding the final answers that a text marks with LaTeX's `\boxed`, or with GSM8K's `####`."""

import re

_TOKEN = re.compile(r"(?P<box>\\(?:boxed|fbox)\s*+\{)|\\boxed\s++(?P<bare>[^\s$]+)|\\[\\{}](?![a-z]{4})|[{}]")
_WHOLE = re.compile(r"(?:[\s$*]|\\[(\[])*+\\(?:boxed|fbox)\s*+\{(.*)\}(?:[\s$*.]|\\[)\]])*+", re.DOTALL)
# Not a numbered heading, such as "#### 1. Add", or "#### 1.2 Method" with text below it.
_MARK = re.compile(
    r"(?<!#)####[\s*<≈]*+(?i:(?:the )?(?:final )?answer(?: is)?[\s*:<≈]*+)?"
    r"((?:[-$]|\\\$){0,3}+\d[\d,./]*(?![\d,./]|[):] +[A-Z*]| +[A-Z*].*+\n\s*+\S)(?<!\.(?= +\S)).*)"
)
# Such a line's whole value in brackets, quotes or LaTeX's marks, as a prompt's "#### [answer]" invites.
_WRAPPED = re.compile(
    r"(####[a-zA-Z *:]{0,30})"
    r'(?:\\?[\[({]|") ?([-$\\]{0,3}\d[\d,./]*+[a-zA-Z% ]{0,40})(?:\\?[\])}]|")[ .*]*+$',
    re.MULTILINE,
)
# A closing tag, or a model's stop token.
_TAG = re.compile(r"<[/|]")
# What a model writes in a box when it repeats the instruction to use one.
_PLACEHOLDER = re.compile(r"(?i)[.…?_ ]+|\\[lc]?dots|[<\[]?(?:your |the )?(?:final )?answer(?: here)?[>\]]?")
_TEXT = re.compile(r"\\(?:text|textbf|textrm|mathrm|mathbf|mbox)\{([^{}]*)\}")


def boxed_answers(text: str) -> list[str]:
    """Return what each box holds, in order and without repeats.

    Of nested boxes the innermost count. An empty box is none, and one that is never closed runs to the end.
    In a text with no box, the last line such as `#### 18` is one. Beside another box, one that holds only
    `...` or `answer` is none.
    """
    found: list[str] = []
    start, depth = None, 0
    for token in _TOKEN.finditer(text):
        if token["box"]:
            start, depth = token.end(), 1
        elif token["bare"]:
            found.append(token["bare"])
        elif start is not None and token[0] in "{}":
            depth += 1 if token[0] == "{" else -1
            if not depth:
                found.append(text[start : token.start()])
                start = None
    if start is not None:
        found.append(text[start:])
    if not found and (lines := _MARK.findall(_WRAPPED.sub(r"\1\2", text))):
        found = [_TAG.split(lines[-1])[0].rstrip(" *>")]
    found = list(dict.fromkeys(filter(None, map(str.strip, found))))
    return [it for it in found if not _PLACEHOLDER.fullmatch(without_fonts(it))] or found


def unboxed(text: str) -> str:
    """Return what the box holds if the text is one box and nothing more, and otherwise the text.

    Either comes without the commands of fonts.
    """
    if (whole := _WHOLE.fullmatch(text)) and boxed_answers(text) == [whole[1].strip()]:
        text = whole[1]
    return without_fonts(text)


def without_fonts(formula: str) -> str:
    r"""Replace each `\text{…}` and its like with what it holds."""
    return _TEXT.sub(r"\1", formula)
