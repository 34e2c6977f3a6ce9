"""What a model can ask of a browser."""

from typing import Literal, TypeAlias

from pydantic import Field

from hud.agents.tools.computer import Coordinate, Direction
from hud.agents.tools.tool import Arguments

ActionName: TypeAlias = Literal[
    "navigate",
    "read_page",
    "get_page_text",
    "find",
    "screenshot",
    "left_click",
    "right_click",
    "middle_click",
    "double_click",
    "triple_click",
    "hover",
    "left_click_drag",
    "form_input",
    "file_upload",
    "type",
    "key",
    "scroll",
    "scroll_to",
    "wait",
    "list_tabs",
    "new_tab",
    "switch_tab",
    "close_tab",
]


class Action(Arguments):
    """Use a web browser. Begin with `read_page`, which lists the page's elements with references such as
    ref_3. Click an element by its `ref`, and fill in a field, checkbox or menu with `form_input`. Each action
    shows the page afterwards. Search a long page with `find`.
    """

    action: ActionName
    url: str | None = Field(None, description="navigate: a URL, or back, forward or reload.")
    ref: str | None = Field(None, description="The element to act on, or to read the inside of.")
    coordinate: Coordinate | None = Field(None, description="[x, y] in a screenshot, in place of ref.")
    start_coordinate: Coordinate | None = Field(None, description="left_click_drag: [x, y] to drag from.")
    value: str | bool | None = Field(
        None,
        description="form_input: text, an option, or true or false. file_upload: the text of a new file.",
    )
    paths: list[str] | None = Field(
        None, min_length=1, description="file_upload: the files, or a name for the new one."
    )
    text: str | None = Field(
        None,
        description="What to type or find; for `key`, such as Enter or ctrl+a; for a click, keys to hold.",
    )
    scroll_direction: Direction | None = None
    scroll_amount: int = Field(3, ge=0, le=100, description="In notches of the wheel.")
    repeat: int = Field(1, ge=1, le=100, description="key: how many times.")
    duration: float = Field(1, ge=0, le=300, description="wait: seconds.")
    filter: Literal["all", "interactive"] = Field("all", description="read_page: which elements.")
    depth: int | None = Field(None, ge=1, description="read_page: how many levels.")
    part: int | None = Field(
        None, ge=1, description="read_page and get_page_text: which part of a long page."
    )
    tab_id: str | None = Field(None, description="The tab, if not the active one.")
