"""Prints the reward. The agent's program gets new logs, as a user that can't write this one's output."""

import random
import subprocess
from pathlib import Path

NOBODY = 65534


def is_right(busiest: int) -> bool:
    hours = [*range(24), busiest, busiest]
    random.shuffle(hours)
    log = "".join(f"{hour:02}:{random.randrange(60):02}:00 GET /\n" for hour in hours).encode()
    # A file, since a process that it leaves behind would hold a pipe open.
    with Path("/tmp/printed").open("w+b") as printed:
        command = ["timeout", "--signal=KILL", "5", "python3", "/app/busiest.py"]
        subprocess.run(command, input=log, stdout=printed, user=NOBODY, group=NOBODY)
        printed.seek(0)
        return printed.read(100).strip() == b"%02d" % busiest


Path("/logs/verifier").chmod(0o755)
print(int(all(map(is_right, random.sample(range(24), 5)))))
