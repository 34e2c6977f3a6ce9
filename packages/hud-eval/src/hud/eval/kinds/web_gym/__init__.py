"""`gym="hud-browser"`: Chromium in a container, beside a row's web apps."""

from hud.eval.kinds.web_gym.calls import check_row
from hud.eval.kinds.web_gym.gym import open_gym

__all__ = ["check_row", "open_gym"]
