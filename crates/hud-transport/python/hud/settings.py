"""The settings that environments written for the original HUD SDK read. Nothing here acts on them."""

import os
from typing import TYPE_CHECKING, NoReturn

__all__ = ["settings"]


class Settings:
    """Values from the process's variables, as they were when this module was imported.

    Attributes:
        api_key: `HUD_API_KEY`, or None.
        file_tracking_enabled: True unless `HUD_FILE_TRACKING_ENABLED` turns it off.
        telemetry_enabled: False, since there is no telemetry.
    """

    # So that assigning another setting, which would have no effect, raises.
    __slots__ = ("api_key", "file_tracking_enabled", "telemetry_enabled")

    def __init__(self) -> None:
        self.api_key = os.environ.get("HUD_API_KEY")
        tracking = os.environ.get("HUD_FILE_TRACKING_ENABLED", "").strip().lower()
        self.file_tracking_enabled = tracking not in ("0", "f", "false", "n", "no", "off")
        self.telemetry_enabled = False

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(
                f"the setting {name!r} is not provided, only {', '.join(self.__slots__)}; "
                "read a provider's key from its own variable, with os.environ"
            )


settings = Settings()
