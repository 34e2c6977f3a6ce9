"""Agents that run a whole program in the sandbox."""
