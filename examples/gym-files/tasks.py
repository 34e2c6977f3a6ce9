from pathlib import Path

from hud import Task
from hud.types import CustomGym

gym = CustomGym(location="local", image_or_build_context=Path("./gym"))

tasks = [
    Task(
        slug="archive",
        prompt="Archive the files in logs/ as logs.tar.",
        gym=gym,
        setup=("make_logs", 3),
        evaluate=("checks.archived", {"name": "logs.tar"}),
    ),
    Task(
        slug="rotate",
        prompt="Archive the files in logs/ as old.tar, and then remove them.",
        gym=gym,
        setup=("make_logs", 5),
        evaluate=[("checks.archived", {"name": "old.tar"}), ("checks.rotated", {"name": "old.tar"})],
    ),
    Task(
        slug="count",
        prompt="How many ERROR lines do the files in logs/ have? Answer with the number alone.",
        gym=gym,
        setup=("make_logs", 4),
        evaluate=("checks.counted", "ERROR"),
    ),
]
