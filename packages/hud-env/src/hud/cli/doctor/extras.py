"""Checks of which extras are installed."""

from functools import partial
from importlib import metadata

from hud._installing import DISTRIBUTIONS, install_command, is_installed, outside_requirements
from hud.cli.doctor.checks import Check, Finding


def extra_checks() -> dict[str, Check]:
    """Give a check for each extra of the installed distributions, but for `all` and the empty ones."""
    extras: dict[str, str] = {}
    for name in filter(is_installed, DISTRIBUTIONS):
        for extra in metadata.metadata(name).get_all("Provides-Extra", []):
            # hud-eval repeats some of hud-client's.
            extras.setdefault(extra, f"{name}[{extra}]")
    return {
        f"extra {extra}": partial(_extra, requirement)
        for extra, requirement in sorted(extras.items())
        if extra != "all" and outside_requirements(requirement)
    }


async def _extra(requirement: str) -> Finding:
    if missing := [it for it in outside_requirements(requirement) if not is_installed(it)]:
        return Finding(f"lacks {', '.join(missing)}", install_command(requirement))
    return Finding("installed")
