"""The server and the page of `hud view`. docs/viewer.md describes them."""
