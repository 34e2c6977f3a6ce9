"""Importing an author's files, and finding the environments that they declare."""
