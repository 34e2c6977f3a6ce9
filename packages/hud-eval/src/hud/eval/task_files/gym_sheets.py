"""Sheets of gyms' rows, which have no template to give their columns types."""

from collections.abc import Iterable

from hud.eval.common.signatures import Signature
from hud.eval.task_files.headings import Heading, Renames, Vocabulary
from hud.protocol.gym import GYM_ENV, GYM_TEMPLATE

# Any cell may be text: a gym's or a function's name. What looks like JSON is that.
_NAME_OR_JSON = {"anyOf": [{"type": "object"}, {"type": "array"}, {"type": "string"}]}
_COLUMNS = {"prompt": {"type": "string"}} | dict.fromkeys(
    ("gym", "services", "setup", "evaluate"), _NAME_OR_JSON
)

GYM_SIGNATURE = Signature(GYM_ENV, GYM_TEMPLATE, {"properties": _COLUMNS, "required": ["prompt", "gym"]})


def holds_gym_rows(header: Iterable[str], rename: Renames) -> bool:
    headings = set(map(Vocabulary([GYM_SIGNATURE], rename).read, header))
    return {Heading("args", it) for it in ("prompt", "gym", "evaluate")} <= headings
