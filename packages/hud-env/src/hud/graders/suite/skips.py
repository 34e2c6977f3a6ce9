"""Telling a skip that a Python test asks for from one that the code under test has raised.

The seed's run shows which tests skip themselves, but only among those that it could collect.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

_SKIPS = {"skip", "skipif", "skipIf", "skipUnless", "skipTest", "SkipTest", "importorskip", "xfail"}
# What pytest reports for a mark that has no reason.
_DEFAULT_REASONS = {"skip": "unconditional skip", "xfail": "", "expectedFailure": ""}
_WORD = re.compile(r"\w{3}")

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class OwnSkips:
    """The reasons for a skip that each test of one file gives in its source, or by a mark that it names.

    Its source includes the functions of its file and its class that aren't tests, such as fixtures. Each
    reason is kept as a regular expression.
    """

    def __init__(self, source: bytes, marks: Mapping[str, set[str]]) -> None:
        self._reasons: dict[str, set[str]] = defaultdict(set)
        self._marks = marks
        body = _statements_of(source)
        # A mark may be kept in a variable, as `pytestmark` is.
        self._note(body, self._given_by([it for it in body if isinstance(it, ast.Assign)]))

    def explains(self, test: str, message: str) -> bool:
        """Whether the test of this name, with any parameters, gives the reason that was reported."""
        reasons = self._reasons[test.partition("[")[0]]
        return any(re.fullmatch(f"{it}|could not import '{it}'.*", message, re.DOTALL) for it in reasons)

    def _note(self, body: list[ast.stmt], inherited: set[str]) -> None:
        helpers = [it for it in body if isinstance(it, _Function) and not it.name.startswith("test")]
        # Any code can give a default reason by chance.
        inherited = inherited | self._given_by(helpers) - set(_DEFAULT_REASONS.values())
        for node in body:
            if isinstance(node, ast.ClassDef):
                self._note(node.body, inherited | self._given_by(node.decorator_list))
            elif isinstance(node, _Function):
                self._reasons[node.name] |= inherited | self._given_by([node])

    def _given_by(self, trees: Sequence[ast.AST]) -> set[str]:
        names = {_name_of(node) for tree in trees for node in ast.walk(tree)}
        return set(_reasons_in(trees)).union(*(self._marks.get(name, ()) for name in names))


def marks_in(sources: Iterable[bytes]) -> dict[str, set[str]]:
    """Give the reasons of the marks that these files keep in variables, for others to import."""
    marks: dict[str, set[str]] = defaultdict(set)
    for source in (it for it in sources if b"skip" in it or b"xfail" in it):
        for node in (it for it in _statements_of(source) if isinstance(it, ast.Assign)):
            for name in filter(None, map(_name_of, node.targets)):
                marks[name].update(() if name == "pytestmark" else _reasons_in([node]))
    return marks


def _statements_of(source: bytes) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []


def _reasons_in(trees: Iterable[ast.AST]) -> Iterator[str]:
    nodes = [node for tree in trees for node in ast.walk(tree)]
    with_reasons = set()
    for call in (it for it in nodes if isinstance(it, ast.Call) and _name_of(it.func) in _SKIPS):
        for value in [*call.args, *(keyword.value for keyword in call.keywords)]:
            parts = value.values if isinstance(value, ast.JoinedStr) else [value]
            texts = [it.value if isinstance(it, ast.Constant) else None for it in parts]
            fixed = [it for it in texts if isinstance(it, str)]
            # A formatted reason with no word of its own would match nearly any that the agent gives.
            if fixed and (len(fixed) == len(texts) or any(map(_WORD.search, fixed))):
                with_reasons.add(call.func)
                yield "".join(re.escape(it) if isinstance(it, str) else ".*" for it in texts)
    for node in nodes:
        if node not in with_reasons and _name_of(node) in _DEFAULT_REASONS:
            yield _DEFAULT_REASONS[_name_of(node)]


def _name_of(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
