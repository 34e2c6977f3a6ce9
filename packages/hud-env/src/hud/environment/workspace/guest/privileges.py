"""Entering the sandbox that bubblewrap has built, and giving up the power that this takes."""

import ctypes
import fcntl
import os
import sys

_PR_SET_DUMPABLE = 4
_PR_CAPBSET_READ = 23
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_NS_GET_USERNS = 0xB701
_CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    if sys.platform == "linux":
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def enter_sandbox(pid: int) -> None:
    """Join the namespaces of `pid`.

    Only children join a process namespace, so no command can see or signal the caller.
    """
    ours = os.open("/proc/self/ns", os.O_RDONLY)
    theirs = {
        kind: os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
        for kind in ("ipc", "uts", "net", "pid", "mnt", "user")
    }
    # Without root, bubblewrap nests two user namespaces, and the outer one owns the others.
    owner = fcntl.ioctl(theirs["mnt"], _NS_GET_USERNS)
    current = {kind: os.stat(kind, dir_fd=ours).st_ino for kind in theirs}
    os.close(ours)
    for kind, namespace in [("user", owner), *theirs.items()]:
        if (wanted := os.fstat(namespace).st_ino) != current[kind]:
            _check(_libc.setns(namespace, 0), f"setns({kind})")
            current[kind] = wanted
        os.close(namespace)
    # Until its exec, a child holds descriptors that other commands must not reach through /proc.
    _prctl(_PR_SET_DUMPABLE, 0)


def drop(identity: tuple[int, int] | None, *, is_sandboxed: bool) -> None:
    if is_sandboxed:
        capability = 0
        while _libc.prctl(_PR_CAPBSET_READ, ctypes.c_ulong(capability), 0, 0, 0) >= 0:
            _prctl(_PR_CAPBSET_DROP, capability)
            capability += 1
    if identity:
        os.setgroups([])
        os.setgid(identity[1])
        os.setuid(identity[0])
    if is_sandboxed:
        header, nothing = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
        _check(_libc.capset(header, nothing), "capset")
    if sys.platform == "linux" and (is_sandboxed or identity):
        _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def _prctl(option: int, value: int) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))), f"prctl({option})")


def _check(result: int, call: str) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{call}: {os.strerror(ctypes.get_errno())}")
