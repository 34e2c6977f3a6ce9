"""What to do when the kernel refuses a sandbox its namespaces, its /proc or a cgroup."""

import os

from hud.sandbox.usage import read

FOR_USER_NAMESPACES = (
    "see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone, and in a container, its "
    "seccomp profile"
)
FOR_MASKED_PROC = (
    "Parts of this container's /proc are masked; start it with `procMount: Unmasked`, with "
    "`--security-opt systempaths=unconfined`, or privileged"
)
FOR_CGROUPS = "Run as root, or in a cgroup of your own: systemd-run --user --scope hud …"


def for_apparmor() -> str | None:
    """Say how to lift AppArmor's restriction of namespaces, if this user is under it, as on Ubuntu."""
    if read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").strip() == "1" and os.geteuid():
        return (
            "AppArmor keeps ordinary users from namespaces here; an administrator can lift that with "
            "`sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
        )
    return None
