"""Telling a skip that a Python test asks for from one that the code under test has raised.

The seed's run shows which tests skip themselves, but only among those that it could collect.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

_SKIPS = {"skip", "skipif", "skipIf", "skipUnless", "skipTest", "SkipTest", "importorskip", "xfail"}
# What pytest reports for a mark that has no reason.
_DEFAULT_REASONS = {"skip": "unconditional skip", "xfail": "", "expectedFailure": ""}


class OwnSkips:
    """The reasons for a skip that each test of one file gives in its source."""

    def __init__(self, source: bytes) -> None:
        self._reasons: dict[str, set[str]] = defaultdict(set)
        try:
            body = ast.parse(source).body
        except (SyntaxError, ValueError):
            return
        # A mark may be kept in a variable, as `pytestmark` is.
        self._note(body, set(_reasons_in(it for it in body if isinstance(it, ast.Assign))))

    def explains(self, test: str, message: str) -> bool:
        """Whether the test of this name, with any parameters, gives the reason that was reported."""
        reasons = self._reasons[test.partition("[")[0]]
        return message in reasons or any(message.startswith(f"could not import {it!r}") for it in reasons)

    def _note(self, body: list[ast.stmt], inherited: set[str]) -> None:
        for node in body:
            if isinstance(node, ast.ClassDef):
                self._note(node.body, {*inherited, *_reasons_in(node.decorator_list)})
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                self._reasons[node.name] |= {*inherited, *_reasons_in([node])}


def _reasons_in(trees: Iterable[ast.AST]) -> Iterator[str]:
    nodes = [node for tree in trees for node in ast.walk(tree)]
    with_reasons = set()
    for call in (it for it in nodes if isinstance(it, ast.Call) and _name_of(it.func) in _SKIPS):
        for value in [*call.args, *(keyword.value for keyword in call.keywords)]:
            if isinstance(value, ast.Constant) and isinstance(value.value, str):
                with_reasons.add(call.func)
                yield value.value
    for node in nodes:
        if node not in with_reasons and _name_of(node) in _DEFAULT_REASONS:
            yield _DEFAULT_REASONS[_name_of(node)]


def _name_of(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
