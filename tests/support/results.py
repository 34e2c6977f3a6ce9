"""Finished runs and jobs with given rewards, and a real terminal to show them on."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess
import termios

from hud import Grade, Job, Run
from hud.eval import RunError
from tests.support.programs import ROOT

BROKEN = RunError("grade", "environment", "KeyError", "'no such case'")


def finished(slug, reward, *, template="add", group=None, columns=None, subscores=None, error=None):
    run = Run(None, template)
    run.slug, run.group_id, run.columns = slug, group or slug, columns or {}
    run.error = error or (BROKEN if reward is None else None)
    if reward is not None:
        run.grade = Grade.from_dict({"score": reward, "subscores": subscores})
    return run


def job_of(rewards_by_slug, name="job"):
    runs = [finished(slug, reward) for slug, rewards in rewards_by_slug.items() for reward in rewards]
    return Job(f"{name}-id", name, runs)


class Terminal:
    """A program on a pty. `screen` is what a person would see there, scrollback included."""

    def __init__(self, *command, columns=80, cwd=ROOT, term="xterm-256color"):
        self._columns, self.raw = columns, b""
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        env |= {"TERM": term, "PYTHONPATH": str(ROOT)}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=env, **streams)
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def type(self, text):
        os.write(self._master, text.encode())

    def wait_for(self, text):
        while text not in "\n".join(self.screen):
            assert self._read(), f"{text!r} never appeared in {self.screen}"

    def finish(self):
        while self._read():
            pass
        return self.process.wait()

    def _read(self):
        with contextlib.suppress(OSError):  # Linux's way to say that the other side has closed.
            self.raw += (data := os.read(self._master, 1 << 16))
            return data

    @property
    def screen(self):
        lines, row, column = [""], 0, 0
        for token in re.findall(r"\x1b\[[\d;?]*[A-Za-z]?|.", self.raw.decode(errors="ignore"), re.DOTALL):
            if token == "\r":
                column = 0
            elif token == "\n":
                row += 1
            elif token == "\x1b[A":
                row -= 1
            elif token == "\x1b[2K":
                lines[row] = ""
            elif token[0] == "\x1b":
                assert re.fullmatch(r"\x1b(\[[\d;]*m?)?", token), f"{token!r} reached the terminal"
            else:
                if column == self._columns:
                    row, column = row + 1, 0
                    lines += [""] * (row + 1 - len(lines))
                lines[row] = lines[row][:column].ljust(column) + token + lines[row][column + 1 :]
                column += 1
            lines += [""] * (row + 1 - len(lines))
        return "\n".join(line.rstrip() for line in lines).rstrip().split("\n")
