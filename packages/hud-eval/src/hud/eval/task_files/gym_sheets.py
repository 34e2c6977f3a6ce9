"""Sheets of gyms' rows, which have no template to give their columns types."""

from hud.eval.common.signatures import Signature
from hud.eval.task_files.delimited import read_table
from hud.eval.task_files.headings import Heading, Vocabulary
from hud.protocol.gym import GYM_ENV, GYM_TEMPLATE

# Any cell may be text: a gym's or a function's name. What looks like JSON is that.
_NAME_OR_JSON = {"anyOf": [{"type": "object"}, {"type": "array"}, {"type": "string"}]}
_COLUMNS = {"prompt": {"type": "string"}} | dict.fromkeys(
    ("gym", "services", "setup", "evaluate"), _NAME_OR_JSON
)

GYM_SIGNATURE = Signature(GYM_ENV, GYM_TEMPLATE, {"properties": _COLUMNS, "required": ["prompt", "gym"]})


def holds_gym_rows(text: str, name: str) -> bool:
    vocabulary = Vocabulary([GYM_SIGNATURE])
    table = read_table(text, name, vocabulary.knows) if "gym" in text.lower() else None
    headings = set(map(vocabulary.read, table.header.cells)) if table else set()
    return {Heading("args", it) for it in ("prompt", "gym", "evaluate")} <= headings
