"""The folder that holds all that one Chromium writes."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# Chromium adds up to 50 bytes to name a Unix socket, whose path may have 103.
_MAX_TMPDIR_BYTES = 53
_NO_SEARCH = {"keyword": "none", "short_name": "nothing", "url": "about:blank#{searchTerms}"}


class BrowserFolder:
    """Chromium's profile, downloads and temporary files. It is also its home folder."""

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

    def make_profile(self, readable: Sequence[Path]) -> None:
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
        self.downloads.mkdir()
        (self.profile / "Default").mkdir(parents=True)
        (self.profile / "Default" / "Preferences").write_text(json.dumps(preferences))
        (self.profile / "Local State").write_text(json.dumps({"dns_over_https": {"mode": "off"}}))

    def debugging_url(self) -> str | None:
        """The address of the port that Chromium has picked, once it has written that down."""
        with suppress(FileNotFoundError, ValueError):
            port, _ = (self.profile / "DevToolsActivePort").read_text().split()
            return f"http://127.0.0.1:{port}"
        return None
