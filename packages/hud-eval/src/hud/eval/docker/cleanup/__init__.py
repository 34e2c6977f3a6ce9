"""Removing what a job made on an engine, even after the job was killed."""
