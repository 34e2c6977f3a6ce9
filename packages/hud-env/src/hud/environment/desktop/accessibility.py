"""The bus on which a desktop's programs describe themselves, by AT-SPI."""

import json
from collections.abc import Mapping
from pathlib import Path

from hud._async.tasks import ManagedContext
from hud._process import Program
from hud.environment.desktop import atspi_reader
from hud.environment.desktop.element import Element
from hud.protocol.errors import DaemonError
from hud.sandbox.base import Sandbox

_INSTALL = "apt-get install at-spi2-core dbus-daemon gir1.2-atspi-2.0 python3-gi"
_SETTINGS = "/usr/share/defaults/at-spi2/accessibility.conf"
_SECONDS = 60


class Accessibility:
    """A bus in the programs' sandbox, at `socket`. Its owner calls `close`.

    Attributes:
        variables: Those with which a program joins it.
    """

    def __init__(self, sandbox: Sandbox, socket: Path, screen: Mapping[str, str]) -> None:
        self._address = f"unix:path={socket}"
        self.variables = {
            "AT_SPI_BUS_ADDRESS": self._address,
            "ACCESSIBILITY_ENABLED": "1",
            "QT_LINUX_ACCESSIBILITY_ALWAYS_ON": "1",
        }
        self._sandbox, self._env = sandbox, {**screen, **self.variables}
        self._held: ManagedContext[Program] | None = None

    async def start(self) -> None:
        """Start the bus, unless it runs. It ends with a workspace's other processes."""
        if self._held and (await self._held.value()).poll() is None:
            return
        await self.close()
        daemon = await self._sandbox.find_program("dbus-daemon", install=_INSTALL)
        command = [
            daemon,
            "--nofork",
            "--print-address",
            f"--config-file={_SETTINGS}",
            f"--address={self._address}",
        ]
        self._held = ManagedContext(
            self._sandbox.supervised("the accessibility bus", command, env=self._env, grace=0)
        )
        bus = await self._held.value()

        async def is_listening() -> bool | None:
            return "guid=" in bus.output.text() or None

        try:
            await bus.until(is_listening, _SECONDS)
            await self.tree()  # That starts the registry, which programs look for when they start.
        except (DaemonError, RuntimeError) as error:
            raise DaemonError(f"{error}\nIt needs: {_INSTALL}") from None

    async def close(self) -> None:
        held, self._held = self._held, None
        if held:
            await held.close()

    async def tree(self) -> Element:
        """Read what the programs show."""
        script = Path(atspi_reader.__file__).read_bytes()
        try:
            result = await self._sandbox.run(
                ["/usr/bin/python3", "-I", "-"], input=script, env=self._env, timeout=_SECONDS
            )
        except OSError as error:
            raise RuntimeError(f"the accessibility tree can't be read: {error}") from None
        if result.timed_out:
            raise TimeoutError(f"the accessibility tree was not read within {_SECONDS} s")
        if result.returncode:
            said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"the accessibility tree can't be read: {said}")
        if len(lines := result.stdout.splitlines()) > atspi_reader.MOST_ELEMENTS or result.truncated:
            raise RuntimeError(
                f"the programs show too much to read; the limit is {atspi_reader.MOST_ELEMENTS} elements"
            )
        path = [Element("desktop")]
        for depth, fields in map(json.loads, lines):
            path[depth + 1 :] = [Element(**fields | {"box": fields["box"] and tuple(fields["box"])})]
            path[-2].children.append(path[-1])
        return path[0]
