"""Calling a Docker engine's API, over a Unix socket, TCP or SSH."""
