"""Loading an extra while rollouts are running."""

import asyncio
from typing import Any

from hud._names import import_name

_imported: dict[tuple[str, str], Any] = {}


async def imported(module: str, name: str) -> Any:
    """Import a name in a thread, since an import can take a second and would hold up every other rollout."""
    if (module, name) not in _imported:
        _imported[module, name] = await asyncio.to_thread(import_name, module, name)
    return _imported[module, name]
