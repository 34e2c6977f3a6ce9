"""Starting other programs, keeping their output, and leaving nothing of them behind.

What `supervised` starts and what `temp_dir` makes ends with its block. If this process dies first, however
that happens, a `Watchdog` ends it instead.
"""

from hud._process.child import ChildProgram, find_program, not_installed, supervised
from hud._process.folder import temp_dir
from hud._process.output import OutputTail, Tail
from hud._process.program import Program
from hud._process.tree import kill_tree
from hud._process.watchdog import Watchdog

__all__ = [
    "ChildProgram",
    "OutputTail",
    "Program",
    "Tail",
    "Watchdog",
    "find_program",
    "kill_tree",
    "not_installed",
    "supervised",
    "temp_dir",
]
