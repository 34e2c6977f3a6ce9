"""The server and the page of `hud view`. docs/reference/viewer.md describes them."""
