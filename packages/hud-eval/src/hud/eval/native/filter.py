"""Docker's seccomp profile as a program for the kernel, which the system's libseccomp compiles."""

import ctypes
import errno
import functools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hud.eval.containers.seccomp import profile
from hud.eval.native.machine import MachineLacksError

_ALLOW, _FAIL = 0x7FFF_0000, 0x5_0000
_COMPARISONS = {"SCMP_CMP_LT": 2, "SCMP_CMP_EQ": 4, "SCMP_CMP_GT": 6, "SCMP_CMP_MASKED_EQ": 7}
# The profile's name for each processor, and libseccomp's for the others whose programs it runs.
_ARCHITECTURES = {"x86_64": ("amd64", [b"x86"]), "aarch64": ("arm64", [b"arm"])}
_NAMESPACES = [1 << bit for bit in (17, 25, 26, 27, 28, 29, 30)]
_OPTIMISE, _AS_A_TREE = 8, 2


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("op", ctypes.c_uint),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


@functools.cache
def compiled(*, allows_sandboxes: bool) -> bytes:
    """Give the program. This blocks."""
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise MachineLacksError(
            "native sandboxes need libseccomp (on Debian: apt-get install libseccomp2)"
        ) from None
    architecture, others = _ARCHITECTURES[os.uname().machine]
    library.seccomp_init.restype = ctypes.c_void_p
    # A C library does without a call that is unknown, and gives up on one that is forbidden.
    context = ctypes.c_void_p(library.seccomp_init(_FAIL | errno.ENOSYS))
    try:
        library.seccomp_attr_set(context, _OPTIMISE, _AS_A_TREE)
        for other in others:
            library.seccomp_arch_add(context, library.seccomp_arch_resolve_name(other))
        for name, action, conditions in _rules(architecture, allows_sandboxes):
            array = (_Comparison * len(conditions))(*map(_comparison, conditions))
            # A rule that is refused, as for a name that this version lacks, leaves its call forbidden.
            number = library.seccomp_syscall_resolve_name(name.encode())
            library.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, len(array), array)
        with tempfile.TemporaryFile() as file:
            if code := library.seccomp_export_bpf(context, file.fileno()):
                raise MachineLacksError(f"libseccomp could not make a filter: {os.strerror(-code)}")
            file.seek(0)
            return file.read()
    finally:
        library.seccomp_release(context)


def _rules(architecture: str, allows_sandboxes: bool) -> Iterator[tuple[str, int, Sequence[Any]]]:
    allowed, forbidden = set[str](), set[str]()
    for rule in profile(allows_sandboxes=allows_sandboxes)["syscalls"]:
        wanted = rule.get("includes") or {}
        if rule["action"] != "SCMP_ACT_ALLOW" or architecture not in wanted.get("arches", [architecture]):
            continue
        if set(wanted.get("caps", ())) - {"CAP_SYS_CHROOT"}:
            forbidden.update(rule["names"])
        else:
            allowed.update(rule["names"])
            yield from ((name, _ALLOW, rule.get("args") or ()) for name in rule["names"])
    yield from ((name, _FAIL | errno.EPERM, ()) for name in sorted(forbidden - allowed - {"clone3"}))
    for flag in () if allows_sandboxes else _NAMESPACES:
        condition = {"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": flag, "valueTwo": flag}
        yield "clone", _FAIL | errno.EPERM, [condition]


def _comparison(condition: Mapping[str, Any]) -> _Comparison:
    values = condition["value"], condition.get("valueTwo", 0)
    return _Comparison(condition["index"], _COMPARISONS[condition["op"]], *values)
