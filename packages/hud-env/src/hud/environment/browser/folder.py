"""The folder that holds all that one Chromium writes."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from hud.sandbox.base import Sandbox
from hud.sandbox.files import first_line, write_files

# Chromium adds up to 50 bytes to name a Unix socket, whose path may have 103.
_MAX_TMPDIR_BYTES = 53
_NO_SEARCH = {"keyword": "none", "short_name": "nothing", "url": "about:blank#{searchTerms}"}


class BrowserFolder:
    """Chromium's profile, downloads and temporary files, in its sandbox. It is also its home folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.profile = path / "profile"
        self.downloads = path / "Downloads"

    def variables(self) -> dict[str, str]:
        """The variables with which Chromium writes only here."""
        is_short = len(os.fsencode(self.path)) <= _MAX_TMPDIR_BYTES
        return {
            "HOME": str(self.path),
            "TMPDIR": str(self.path) if is_short else "/tmp",
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }

    async def make_profile(self, sandbox: Sandbox, readable: Sequence[Path]) -> None:
        """Make the profile, in which only the `readable` files can be opened."""
        preferences = {
            "policy": {"url_blocklist": ["file://*"], "url_allowlist": [path.as_uri() for path in readable]},
            "download": {"default_directory": str(self.downloads)},
            # Each of the rest stops requests to an outside host.
            "alternate_error_pages": {"enabled": False},
            "browser": {"enable_spellchecking": False},
            "credentials_enable_service": False,
            "default_search_provider_data": {"template_url_data": _NO_SEARCH},
            "net": {"network_prediction_options": 2},
            "newtab_page_location_override": "about:blank",
            "profile": {"password_manager_leak_detection": False},
            "safebrowsing": {"enabled": False},
            "search": {"suggest_enabled": False},
            "signin": {"allowed": False, "allowed_on_next_startup": False},
            "spellcheck": {"dictionaries": [], "dictionary": ""},
            "translate": {"enabled": False},
        }
        state = {"dns_over_https": {"mode": "off"}}
        files = {
            self.profile / "Default" / "Preferences": json.dumps(preferences).encode(),
            self.profile / "Local State": json.dumps(state).encode(),
        }
        await write_files(sandbox, files, folders=[self.downloads])

    async def debugging_port(self, sandbox: Sandbox) -> int | None:
        """The port that Chromium has picked, once it has written that down."""
        line = await first_line(sandbox, self.profile / "DevToolsActivePort")
        return int(line) if line else None
