"""Telling when this process has run out of file descriptors, which is no agent's fault."""

import errno
import os
import resource

# By the time that a failure is looked at, what met it has closed a few.
_MARGIN = 16


def shortage() -> str | None:
    """Say that the limit on open files has been reached, or nearly, or else return None.

    The error itself may not show it: a library can fail in any way when it can't open a file.
    """
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    try:
        is_short = limit != resource.RLIM_INFINITY and len(os.listdir("/dev/fd")) >= limit - _MARGIN
    except OSError as error:  # Listing them takes one more.
        is_short = error.errno == errno.EMFILE
    if not is_short:
        return None
    return (
        f"this process is at its limit of {limit} open files; "
        "raise that with ulimit -n, or run fewer rollouts at once"
    )
