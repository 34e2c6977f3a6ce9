"""The variables that send a sandbox's programs to its proxy."""

import os
from collections.abc import Iterable, Sequence

from hud.protocol.network import Rule

PORT = 65_501

_URL = f"http://127.0.0.1:{PORT}"
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_SETTINGS = {
    **dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], _URL),
    "NODE_USE_ENV_PROXY": "1",
}
_EXCEPTIONS = ("no_proxy", "NO_PROXY")


def proxy_variables(rules: Sequence[Rule], peers: Iterable[str] = ()) -> dict[str, str]:
    """Give the variables for a sandbox that will have these rules. It reaches its `peers` directly."""
    # The host's loopback is reached by the same names as the sandbox's own.
    direct = [host for host in _LOOPBACK if not any(_names(rule, host) for rule in rules)]
    return _SETTINGS | dict.fromkeys(_EXCEPTIONS, ",".join([*direct, *peers]))


def inherited_variables() -> dict[str, str]:
    """Give this process's own, if it is in such a sandbox, for programs that share its network."""
    if os.environ.get("http_proxy") != _URL:
        return {}
    return _SETTINGS | {name: os.environ.get(name, "") for name in _EXCEPTIONS}


def _names(rule: Rule, host: str) -> bool:
    return rule.mode == "public" or any(rule.opens_private(host, entry.port or 1) for entry in rule.entries)
