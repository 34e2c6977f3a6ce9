"""A `hud_controller` that lies in a build context."""

import re
from pathlib import Path

PACKAGE_PATHS = ("hud_controller", "hud_controller.py", "src/hud_controller")
# As data, an editor's copy of a module would put its code where the agent can read it.
_EDITORS_COPY = re.compile(r"\.py(~|#|\.sw[a-p])$")


def package_files(context: Path) -> dict[str, Path]:
    """The package's files, by their paths from the folder that holds it. Empty if there is no package."""
    for package in (context / path for path in PACKAGE_PATHS):
        found = [package] if package.is_file() else sorted(package.rglob("*"))
        files = [file for file in found if file.is_file() and file.parent.name != "__pycache__"]
        files = [file for file in files if not _EDITORS_COPY.search(file.name)]
        if any(file.suffix == ".py" for file in files):
            return {str(file.relative_to(package.parent)): file for file in files}
    return {}
