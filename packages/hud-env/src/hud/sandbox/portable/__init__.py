"""The sandbox of a host that has no guest, such as a Mac. It is written in Python, and isolates nothing."""

from hud.sandbox.portable.sandbox import PortableSandbox, portable_sandbox

__all__ = ["PortableSandbox", "portable_sandbox"]
