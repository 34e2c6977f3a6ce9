"""Reading a JUnit XML report, which the code under test may have written."""

from dataclasses import dataclass
from typing import Literal
from xml.parsers import expat

MAX_BYTES = 64 * 1024**2
_MAX_DEPTH = 100
_MAX_CASES = 500_000
_MAX_TEXT = 1000

Outcome = Literal["passed", "skipped", "failed"]

_BY_ELEMENT: dict[str, Outcome] = {"failure": "failed", "error": "failed", "skipped": "skipped"}
# GoogleTest and CTest may say it in an attribute alone.
_BY_STATUS: dict[str, Outcome] = {
    **dict.fromkeys(["fail", "failed", "error"], "failed"),
    **dict.fromkeys(["notrun", "skipped", "disabled"], "skipped"),
}


class BadReportError(ValueError):
    """There is no report that can be read. The message says why."""


@dataclass
class Case:
    """One `testcase` of a report.

    Attributes:
        suite: The name of the `testsuite` that it is in.
        classname: As reported. pytest gives the file and the class, joined by dots.
        name: As reported. pytest gives none for a test that was interrupted.
        outcome: How it ended. An error counts as failed, and an expected failure as skipped.
        message: The start of the reason for a failure or a skip.
    """

    suite: str
    classname: str
    name: str
    outcome: Outcome = "passed"
    message: str = ""


def read_report(data: bytes) -> list[Case]:
    """Give the cases of a report, in its order.

    Raises:
        BadReportError: It is too large, is not XML, declares entities, or has no case.
    """
    if len(data) > MAX_BYTES:
        raise BadReportError(f"the report is over {MAX_BYTES // 1024**2} MiB")
    reader, parser = _Reader(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.StartDoctypeDeclHandler = _refuse_doctype
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, LookupError, ValueError) as error:  # The last two are for its encoding.
        raise BadReportError(f"the report can't be read: {error!s:.200}") from None
    if not reader.cases:
        raise BadReportError("the report lists no tests")
    return reader.cases


class _Reader:
    def __init__(self) -> None:
        self.cases: list[Case] = []
        # The suite and the case that each open element is in.
        self._open: list[tuple[str, Case | None]] = [("", None)]
        self._todo: Case | None = None

    def start(self, element: str, attributes: dict[str, str]) -> None:
        if len(self._open) > _MAX_DEPTH or len(self.cases) > _MAX_CASES:
            raise ValueError("it is too deep, or has too many tests")
        suite, case = self._open[-1]
        if element == "testsuite":
            suite = attributes.get("name", "")
        elif element == "testcase":
            outcome = _BY_STATUS.get(attributes.get("status", ""), "passed")
            case = Case(suite, attributes.get("classname", ""), attributes.get("name", ""), outcome)
            self.cases.append(case)
        elif element in _BY_ELEMENT and case and case.outcome != "failed" and case is not self._todo:
            # Node adds a failure to a `todo`, though it expects one.
            self._todo = case if element == "skipped" and attributes.get("type") == "todo" else None
            case.outcome, case.message = _BY_ELEMENT[element], attributes.get("message", "")[:_MAX_TEXT]
        self._open.append((suite, case))

    def end(self, element: str) -> None:
        self._open.pop()


def _refuse_doctype(*_: object) -> None:
    raise ValueError("it has a DOCTYPE, which could declare entities")
