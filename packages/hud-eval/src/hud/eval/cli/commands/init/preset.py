"""Whole projects that ship with this package, each as a folder."""

import re
from dataclasses import dataclass
from pathlib import Path

_FOLDER = Path(__file__).parents[3] / "presets"
# What running a project in place, or installing it, leaves in it.
_LITTER = {"__pycache__", ".hud", ".hud-sdk"}


@dataclass(frozen=True)
class Preset:
    """A project that `hud init` can copy.

    Its README's first paragraph describes it, and the first block of `sh` there says how to run it.
    """

    folder: Path

    @property
    def description(self) -> str:
        paragraphs = (" ".join(text.split()) for text in self._readme().split("\n\n"))
        return next((text for text in paragraphs if text and not text.startswith("#")), "")

    @property
    def commands(self) -> list[str]:
        block = re.search(r"^```sh\n(.*?)^```", self._readme(), re.DOTALL | re.MULTILINE)
        return block[1].splitlines() if block else []

    def files(self) -> dict[str, Path]:
        names = sorted(path.relative_to(self.folder) for path in self.folder.rglob("*") if path.is_file())
        return {str(name): self.folder / name for name in names if _LITTER.isdisjoint(name.parts)}

    def _readme(self) -> str:
        return (self.folder / "README.md").read_text(encoding="utf-8")


def find_presets() -> dict[str, Preset]:
    return {path.parent.name: Preset(path.parent) for path in sorted(_FOLDER.glob("*/README.md"))}
