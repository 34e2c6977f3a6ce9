"""The Python that is sent into a container: ours, and a controller that lies in the build context."""

import asyncio
import base64
import functools
import stat
from pathlib import Path

from hud.eval.common.batch import once_a_batch
from hud.eval.kinds.gym.package import package_files
from hud.protocol.errors import EnvironmentFailedError, Failure
from hud.protocol.gym import CustomGym
from hud.sandbox.wire import string

# For each path, the bytes in base64, and whether it is executable.
PackageFiles = dict[str, tuple[str, bool]]

_INSIDE = ("imports", "functions", "hardening", "background", "data_files", "absent_code", "main")
_MOST_BYTES = 64 * 1024 * 1024

# Any Python can parse this. The working folder comes off the path, since it may shadow the standard library.
BOOTSTRAP = f"""import sys
if sys.version_info < (3, 8):
    import os
    os.write(3, ('{{"value": {{"too_old": "%d.%d"}}}}\\n' % sys.version_info[:2]).encode())
    sys.exit()
sys.path[:] = filter(None, sys.path)
line = open(3, "rb", closefd=False)
for name in {_INSIDE}:
    name = "hud.eval.kinds.gym.inside." + name
    module = sys.modules[name] = type(sys)(name)
    exec(compile(line.read(int.from_bytes(line.read(4), "big")), "<hud>", "exec"), vars(module))
module.main(line)
"""


@functools.cache
def inside_sources() -> bytes:
    folder = Path(__file__).with_name("inside")
    return b"".join(string((folder / f"{name}.py").read_bytes()) for name in _INSIDE)


async def package_in(gym: CustomGym) -> PackageFiles | None:
    """Read the build context's package, once a batch, so that an edit can't mix two graders' rewards."""
    if not isinstance(context := gym.image_or_build_context, Path):
        return None
    return await once_a_batch((package_in, context), lambda: asyncio.to_thread(_read_package, context))


def _read_package(context: Path) -> PackageFiles:
    files = package_files(context)
    if sum(file.stat().st_size for file in files.values()) > _MOST_BYTES:
        message = f"the hud_controller in {context} is over {_MOST_BYTES >> 20} MiB; keep its data elsewhere"
        raise EnvironmentFailedError(Failure("ValueError", message))
    return {
        name: (base64.b64encode(file.read_bytes()).decode(), bool(file.stat().st_mode & stat.S_IXUSR))
        for name, file in files.items()
    }
