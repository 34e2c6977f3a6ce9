"""Tasks in a web shop. Each rollout has its own shop, database and browser.

They are graded in the database, by app/hud_controller, since an agent can forge a page.
"""

from pathlib import Path

from hud import Task
from hud.types import CustomGym

shop = CustomGym(location="local", image_or_build_context=Path(__file__).parent / "app")

tasks = [
    Task(
        slug="hat",
        prompt="Buy 1 of the product named hat.",
        gym="hud-browser",
        services=[shop],
        setup=("goto", "http://localhost:5000"),
        evaluate=("only_order_is", "hat", 1),
    ),
    # A setup can mix the controller's functions with built-in steps.
    Task(
        slug="gloves",
        prompt="Buy 3 of the product named gloves.",
        gym="hud-browser",
        services=[shop],
        setup=[("add_product", "gloves", 12), ("goto", "http://localhost:5000")],
        evaluate=("only_order_is", "gloves", 3),
    ),
]
