"""A page's `prompt()`, as a model is told of it and answers it."""

from typing import Any

from hud.agents.tools.browser_actions import Action
from hud.agents.tools.tabs import Tabs
from hud.agents.tools.tool import ToolError, required


async def answer(tabs: Tabs, given: Action) -> None:
    """Take an action as the answer to the open question, or raise `ToolError` if it is none."""
    question, key = tabs.question.result(), key_of(given)
    if given.action == "type":
        await tabs.answer(required(given.text, "text", "type").removesuffix("\n"))
    elif key in ("enter", "escape"):
        await tabs.answer(None if key == "escape" else question.get("defaultPrompt", ""))
    else:
        raise ToolError(f"Nothing was done. {asking(question)}")


def key_of(given: Action) -> str | None:
    """Give the key that an action presses, if it presses one."""
    key = (given.text or "").strip().lower() if given.action == "key" else None
    return {"return": "enter", "esc": "escape"}.get(key or "", key)


def asking(question: dict[str, Any]) -> str:
    """Tell the model of a question."""
    offer = f", and offers {it!r:.200}" if (it := question.get("defaultPrompt")) else ""
    return (
        f"A dialog asks {question['message']!r:.500}{offer}. `type` sends an answer, with no Enter. Or press "
        "Enter to accept it as it is, or Escape to cancel."
    )
