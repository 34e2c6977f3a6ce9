"""Chromium's command line."""

from collections.abc import Sequence
from pathlib import Path

_RESERVED = ("--remote-debugging-", "--user-data-dir", "--profile-directory")

_SWITCHES = (
    # Its own sandbox refuses root and most containers, and would not hold back a client of CDP.
    "--no-sandbox",
    # The bar that warns of that would take a strip of the first page, and give it back later.
    "--test-type",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-search-engine-choice-screen",
    "--password-store=basic",
    "--use-mock-keychain",
    "--force-color-profile=srgb",
    # A tab behaves the same whether or not it is in front.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    # Otherwise a page that has loaded, but has no text or image to paint yet, drops input for a while.
    "--allow-pre-commit-input",
    # It makes no request of its own.
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-extensions-with-background-pages",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-field-trial-config",
    "--disable-sync",
    "--metrics-recording-only",
    "--no-pings",
    # No switch stops these services, so they get an address with no host.
    "--component-updater=url-source=about:blank",
    '--gaia-config-contents={"urls":{"list_accounts_url":{"url":"about:blank"}}}',
    "--gcm-checkin-url=about:blank",
)

_DISABLED_FEATURES = (
    # Each of these calls Google.
    "AimEnabled",
    "AutofillServerCommunication",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PreconnectToSearch",
    "Translate",
    # This one searches the local network.
    "MediaRouter",
    # This one keeps the last page on the screen for a while after the next has loaded.
    "PaintHolding",
    # This one cuts a scroll to one page whenever its notches happen to be merged.
    "LimitScrollDeltaToScrollerSize",
    # These cost a renderer process, for a part of the window that CDP doesn't show.
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
)


def check_args(args: Sequence[str]) -> tuple[str, ...]:
    """Refuse an author's switches if they are malformed, or set what the environment must."""
    if isinstance(args, str):
        raise TypeError(f"args takes a list, as in args=[{args!r}]")
    for arg in args:
        if not isinstance(arg, str) or not arg.startswith("--"):
            raise ValueError(f"args takes Chromium's switches, which start with --, unlike {arg!r}")
        if arg.startswith(_RESERVED):
            raise ValueError(f"args can't set {arg.partition('=')[0]}: the port and the profile are fresh")
    return tuple(args)


def switches(
    profile: Path, size: tuple[int, int], *, headless: bool, args: Sequence[str], port: int = 0
) -> list[str]:
    """Give all of Chromium's arguments. With a debugging `port` of 0, it picks a free one."""
    width, height = size
    chosen = [f"--remote-debugging-port={port}", *_SWITCHES]
    chosen += [f"--user-data-dir={profile}", f"--window-size={width},{height}"]
    if headless:
        chosen += ["--headless", f"--screen-info={{{width}x{height}}}"]
    else:  # An agent that closes the last window is still graded.
        chosen.append("--keep-alive-for-test")
    # Chromium heeds only the last of a repeated switch, so the author's features join ours.
    disabled = list(_DISABLED_FEATURES)
    for arg in args:
        name, _, value = arg.partition("=")
        if name == "--disable-features":
            disabled.append(value)
        else:
            chosen.append(arg)
    return [*chosen, f"--disable-features={','.join(disabled)}", "about:blank"]
