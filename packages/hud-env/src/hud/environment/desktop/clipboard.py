"""A desktop's clipboard, through xclip. In X, it is served by the program that set it."""

from pathlib import Path

from hud.environment.desktop.session import DesktopSession
from hud.sandbox.files import write_files

_SECONDS = 10


async def read_clipboard(session: DesktopSession) -> str:
    """Give its text, which is empty if it has none."""
    result = await session.sandbox.run([*await _xclip(session), "-out"], env=session.env, timeout=_SECONDS)
    session.check()
    if result.timed_out:
        raise TimeoutError(f"the program that holds the clipboard gave no answer within {_SECONDS} s")
    return result.stdout.decode(errors="replace")


async def set_clipboard(session: DesktopSession, text: str) -> None:
    """Have xclip serve this text, until another program takes the clipboard over."""
    file = Path(session.env["XDG_RUNTIME_DIR"], "clipboard")
    await write_files(session.sandbox, {file: text.encode()})

    async def is_set() -> bool | None:
        return await read_clipboard(session) == text or None

    program = await session.keep("xclip", [*await _xclip(session), "-quiet", str(file)])
    await program.until(is_set, _SECONDS)


async def _xclip(session: DesktopSession) -> list[str]:
    return [
        await session.sandbox.find_program("xclip", install="apt-get install xclip"),
        "-selection",
        "clipboard",
    ]
