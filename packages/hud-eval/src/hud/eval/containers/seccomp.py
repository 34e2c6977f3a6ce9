"""Docker's default seccomp profile, brought up to date, and the one in which bubblewrap can run."""

import json
from pathlib import Path
from typing import Any

_SANDBOX_CALLS = [
    *("clone", "unshare", "setns", "sethostname"),
    *("mount", "mount_setattr", "umount2", "pivot_root"),
    *("fsopen", "fsconfig", "fsmount", "move_mount", "open_tree"),
]
# Docker has withdrawn these since the profile that we build on. It leaves `socketcall`, whose arguments
# seccomp can't read, to AppArmor, which we do without.
_WITHDRAWN_CALLS = {"io_uring_enter", "io_uring_register", "io_uring_setup", "socket", "socketcall"}
# Every address family but AF_ALG (38) and AF_VSOCK (40).
_SOCKET_FAMILIES = [("SCMP_CMP_LT", 38), ("SCMP_CMP_EQ", 39), ("SCMP_CMP_GT", 40)]


def profile(*, allows_sandboxes: bool) -> dict[str, Any]:
    """Give the profile, in Docker's format."""
    default = json.loads((Path(__file__).parent / "moby/seccomp.json").read_text())
    rules = default["syscalls"]
    for rule in rules:
        rule["names"] = [name for name in rule["names"] if name not in _WITHDRAWN_CALLS]
    for comparison, family in _SOCKET_FAMILIES:
        condition = {"index": 0, "value": family, "op": comparison}
        rules.append({"names": ["socket"], "action": "SCMP_ACT_ALLOW", "args": [condition]})
    if allows_sandboxes:
        # Left in, the rules that restrict `clone` would be merged with ours in a way that differs by runtime.
        rules = [rule for rule in rules if rule["names"] != ["clone"]]
        rules.append({"names": _SANDBOX_CALLS, "action": "SCMP_ACT_ALLOW"})
    return {**default, "syscalls": rules}
