"""What may differ between one desktop and another."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class DesktopOptions:
    """How to start a desktop.

    Attributes:
        name: Its capability's name.
        size: The screen's width and height.
        port: The port that serves VNC. It is also the display's number, so one reservation settles both.
        cursor: Whether to draw the pointer into screenshots.
        has_password: Whether VNC asks for one. It must, unless no stranger can reach the port.
        fills_screen: Whether each window fills the screen, with no frame.
        shares_memory: Whether programs may pass images in shared memory, which takes one sandbox for all.
        pace: What its capability says of how long a client should wait for the screen to change.
        timeout: The seconds that each of its programs may take to start.
    """

    name: str
    size: tuple[int, int]
    port: int
    cursor: bool = False
    has_password: bool = True
    fills_screen: bool = False
    pace: Mapping[str, float] = field(default_factory=dict)
    timeout: float = 60
    shares_memory: bool = True
