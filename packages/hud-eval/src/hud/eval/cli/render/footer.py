"""Live lines at the foot of a terminal, with everything else that the process prints scrolling above."""

import codecs
import fcntl
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Self, TextIO

from rich.console import Console
from rich.text import Text

from hud._command_errors import printable
from hud.eval.cli.render.page import terminal_console

_REDRAW_SECONDS = 0.1
_PIPE_BYTES = 1 << 20


class Footer:
    """A context manager that keeps live lines at the foot of a terminal.

    One thread does all the drawing, so a rollout never waits for it, and a busy loop doesn't freeze it.

    Output is caught at the descriptors. Replacing `sys.stderr`, as rich's `Live` does, would miss child
    processes, C libraries and logging handlers made earlier. The cursor is never hidden and no mode is
    changed, so a process that is killed leaves a working terminal.
    """

    def __init__(self, file: TextIO, render: Callable[[Console], Sequence[Text]]) -> None:
        self._file, self._render = file, render
        self._notes: deque[Text] = deque()
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
        self._height = 0
        self._is_mid_line = False
        self._is_wanted = False
        self._is_ending = False

    def __enter__(self) -> Self:
        self._file.flush()
        _flush_standard_streams()
        with ExitStack() as stack:
            self._terminal = os.fdopen(os.dup(self._file.fileno()), "w", encoding="utf-8", errors="replace")
            stack.callback(self._close_terminal)
            self._reader, writer = os.pipe()
            stack.callback(os.close, self._reader)
            stack.callback(os.close, writer)
            os.set_blocking(self._reader, False)
            if sys.platform == "linux":
                # C code that prints while it holds the GIL must find room, as the thread can't make any.
                with suppress(OSError):
                    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            thread = threading.Thread(target=self._run, name="hud-progress", daemon=True)
            stack.callback(self._end, thread)
            for descriptor in filter(os.isatty, (1, 2)):
                if os.path.sameopenfile(descriptor, self._terminal.fileno()):
                    stack.callback(os.close, original := os.dup(descriptor))
                    stack.callback(os.dup2, original, descriptor)
                    os.dup2(writer, descriptor)
            stack.callback(_flush_standard_streams)
            thread.start()  # Last, so that nothing is drawn before the output is caught.
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def note(self, line: Text) -> None:
        """Print a line above the footer."""
        self._notes.append(line)

    def changed(self) -> None:
        """Ask for a redraw, even if that breaks an unfinished line of output."""
        self._is_wanted = True

    def _end(self, thread: threading.Thread) -> None:
        self._is_ending = True
        if thread.is_alive():
            thread.join()

    def _close_terminal(self) -> None:
        with suppress(OSError):
            self._terminal.close()

    def _run(self) -> None:
        waiting = select.poll()
        waiting.register(self._reader, select.POLLIN)
        due = 0.0
        while True:
            is_last, printed = self._is_ending, ""
            with suppress(BlockingIOError):
                printed = self._decode(os.read(self._reader, _PIPE_BYTES), is_last)
            # If the terminal has gone, the pipe must still be drained, or an agent's print would hang.
            with suppress(OSError):
                if printed:
                    self._write(self._erase() + printable(printed.replace("\r\n", "\n").replace("\r", "\n")))
                    self._is_mid_line, self._is_wanted = not printed.endswith(("\n", "\r")), False
                if is_last or time.monotonic() >= due:
                    due = time.monotonic() + _REDRAW_SECONDS
                    self._draw(is_last)
            if is_last:
                return
            waiting.poll(_REDRAW_SECONDS * 1000)

    def _draw(self, is_last: bool) -> None:
        # An unfinished line may be a debugger's prompt, so the footer stays out of its way.
        if self._is_mid_line and not (self._is_wanted or is_last):
            return
        console = terminal_console(self._terminal)
        # Nothing wraps, even with the two characters that the terminal echoes for Ctrl-C.
        console.width = max(console.width - 3, 1)
        notes = [self._notes.popleft() for _ in range(len(self._notes))]
        lines = [] if is_last else self._render(console)
        with console.capture() as capture:
            for line in (*notes, *lines):
                console.print(line, no_wrap=True, overflow="ellipsis")
        drawn = capture.get().removesuffix("\n") if lines else capture.get()
        self._write(self._erase() + ("\n" if self._is_mid_line else "") + drawn)
        self._height, self._is_mid_line = len(lines), False

    def _erase(self) -> str:
        height, self._height = self._height, 0
        return "\r" + "\x1b[2K\x1b[A" * (height - 1) + "\x1b[2K" if height else ""

    def _write(self, text: str) -> None:
        self._terminal.write(text)
        self._terminal.flush()


def _flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
