"""Turning a command's arguments into rows, an agent and a provider."""
