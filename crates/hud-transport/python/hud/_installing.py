"""The command that installs an extra, or another package, where this interpreter will find it.

Our distributions are on no public index, where a stranger could take their names. So a command never names
one of them: it names the other projects' packages that the extra stands for.
"""

import os
import re
import shlex
import shutil
import sys
from importlib.util import find_spec

DISTRIBUTIONS = ("hud-transport", "hud-env", "hud-client", "hud-eval")

_REQUIREMENT = re.compile(r"([\w.-]+)\s*(?:\[(.*?)\])?")
_EXTRA = re.compile(r"""extra == ['"]([\w-]+)['"]""")
# Where `make install` puts uv, if this file is in a checkout.
_CHECKOUTS_UV = os.path.normpath(f"{__file__}/../../../../../.tools/uv/bin/uv")


def install_command(requirement: str) -> str:
    """Give the shell's command that installs a requirement, such as `hud-env[math]` or `mini-swe-agent`.

    This is slow, so call it only once something is found to be missing.
    """
    from importlib import metadata

    try:
        packages = shlex.join(outside_requirements(requirement))
    except metadata.PackageNotFoundError as error:  # Our source is only on the import path.
        return f"your installer, given the requirements that the pyproject.toml of {error.name} lists"
    installers = (it.read_text("INSTALLER") or "" for it in metadata.distributions(name="hud-transport"))
    is_from_uv = next(installers, "").strip() == "uv"
    # `uv run` sets the variable.
    uv = next(filter(None, map(shutil.which, ["uv", os.environ.get("UV", "uv"), _CHECKOUTS_UV])), None)
    python, has_pip = shlex.quote(sys.executable), find_spec("pip") is not None
    if uv and (is_from_uv or not has_pip):
        return f"{shlex.quote(uv)} pip install --python {python} {packages}"
    pip = f"{python} -m pip install {packages}"
    return pip if has_pip else f"{python} -m ensurepip && {pip}"


def outside_requirements(requirement: str) -> list[str]:
    """List the requirements on other projects that one stands for, following our extras through each other.

    Those that one of our distributions always needs are listed only if they are not installed.
    """
    from importlib import metadata

    name, extras = _parts(requirement)
    if name not in DISTRIBUTIONS:
        return [requirement]
    found = set[str]()
    for line in metadata.requires(name) or ():
        needed, _, marker = map(str.strip, line.partition(";"))
        extra = _EXTRA.search(marker)
        if extra[1] in extras if extra else not is_installed(needed):
            found.update(outside_requirements(needed))
    return sorted(found)


def is_installed(requirement: str) -> bool:
    """Whether any version of a requirement's distribution is installed."""
    from importlib import metadata

    return any(metadata.distributions(name=_parts(requirement)[0]))


def _parts(requirement: str) -> tuple[str, list[str]]:
    match = _REQUIREMENT.match(requirement)
    assert match is not None
    return match[1], re.findall(r"[\w-]+", match[2] or "")
