"""The window manager. It moves, sizes and closes windows, and has no menu and no key that runs a program."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hud._process import Program
from hud.environment.desktop.options import DesktopOptions
from hud.environment.desktop.x11 import Display
from hud.sandbox.base import Sandbox
from hud.sandbox.files import write_files

_MENU = '<openbox_menu xmlns="http://openbox.org/3.4/menu"/>'
_FILLING = '<application type="normal"><decor>no</decor><maximized>yes</maximized></application>'
# An interactive switch grabs the keyboard until Alt is released, and for good if that has happened already.
_SWITCH = """<interactive>no</interactive><dialog>none</dialog><bar>no</bar>
<finalactions><action name="Focus"/><action name="Raise"/></finalactions>"""
# Nothing minimises a window either, since there is no panel to bring it back.
_SETTINGS = """\
<openbox_config xmlns="http://openbox.org/3.4/rc">
  <theme><name>Clearlooks</name><titleLayout>LMC</titleLayout></theme>
  <desktops><number>1</number></desktops>
  <menu><file>{menu}</file></menu>
  <applications>{rules}</applications>
  <keyboard>
    <keybind key="A-F4"><action name="Close"/></keybind>
    <keybind key="A-Tab">
      <action name="NextWindow">{switch}</action>
    </keybind>
    <keybind key="A-S-Tab">
      <action name="PreviousWindow">{switch}</action>
    </keybind>
  </keyboard>
  <mouse>
    <context name="Client Titlebar Close Maximize">
      <mousebind button="Left" action="Press"><action name="Focus"/><action name="Raise"/></mousebind>
    </context>
    <context name="Titlebar">
      <mousebind button="Left" action="Drag"><action name="Move"/></mousebind>
      <mousebind button="Left" action="DoubleClick"><action name="ToggleMaximize"/></mousebind>
    </context>
    <context name="Top Bottom Left Right TLCorner TRCorner BLCorner BRCorner">
      <mousebind button="Left" action="Drag"><action name="Resize"/></mousebind>
    </context>
    <context name="Maximize">
      <mousebind button="Left" action="Click"><action name="ToggleMaximize"/></mousebind>
    </context>
    <context name="Close">
      <mousebind button="Left" action="Click"><action name="Close"/></mousebind>
    </context>
  </mouse>
</openbox_config>
"""


async def find_openbox(sandbox: Sandbox) -> str:
    """Give the path of openbox in a sandbox, or raise `DaemonError`."""
    return await sandbox.find_program("openbox", install="apt-get install openbox fonts-dejavu-core")


@asynccontextmanager
async def running_openbox(
    sandbox: Sandbox, folder: Path, options: DesktopOptions, display: Display, env: Mapping[str, str]
) -> AsyncIterator[Program]:
    """Start openbox, with its settings in `folder`, and wait until it manages the display."""
    path = await find_openbox(sandbox)
    menu, settings = folder / "menu.xml", folder / "rc.xml"
    text = _SETTINGS.format(menu=menu, switch=_SWITCH, rules=_FILLING if options.fills_screen else "")
    await write_files(sandbox, {menu: _MENU.encode(), settings: text.encode()})

    # Otherwise it parses the locale's compose table again for each new character that is typed.
    env = {**env, "XCOMPOSEFILE": "/dev/null", "HOME": str(folder)}

    async def is_managing() -> bool | None:
        with suppress(ConnectionError):  # Openbox ends with the server, and says why.
            return await display.has_window_manager() or None
        return None

    command = [path, "--sm-disable", "--config-file", str(settings)]
    async with sandbox.supervised(
        f"openbox of desktop {options.name!r}", command, env=env, grace=0
    ) as openbox:
        await openbox.until(is_managing, options.timeout)
        yield openbox
