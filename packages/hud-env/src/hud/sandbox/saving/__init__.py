"""Saving all that has changed in a sandbox's files, and putting that into another of its kind."""
