"""What an environment publishes."""

from typing import TYPE_CHECKING

from hud._names import lazy_names
from hud.protocol.capability import Capability

__all__ = ["Capability"]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(globals())
