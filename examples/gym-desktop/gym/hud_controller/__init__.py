"""Runs in the container, as its user and with its DISPLAY."""

import json
import os
import random
import subprocess
import time
from pathlib import Path

COLOURS = {"red": "#ff0000", "green": "#00ff00", "blue": "#0000ff", "yellow": "#ffff00"}
SAVED = Path.home() / "stock.json"


def open_stock() -> None:
    """The bins are shuffled, so the agent has to look."""
    assert not SAVED.exists()
    # Or the window would be drawn again, and moved, while the agent looks at it.
    while not Path("/tmp/desktop-is-ready").exists():
        time.sleep(0.02)
    bins = random.sample(list(COLOURS.values()), len(COLOURS))
    # Debian's own Python is the one with Tk.
    program = subprocess.Popen(
        ["/usr/bin/python3", "/opt/stock/stock.py", SAVED, *bins], stdout=subprocess.PIPE
    )
    assert program.stdout and program.stdout.readline(), "the program ended before it showed its window"


def saved_count(colour: str, count: int) -> bool:
    expected = dict.fromkeys(COLOURS.values(), "0") | {COLOURS[colour]: str(count)}
    try:
        # The agent has a shell too, so this may be a pipe, or huge.
        with os.fdopen(os.open(SAVED, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return bool(json.loads(file.read(500) or b"") == expected)
    except (OSError, ValueError):
        return False
