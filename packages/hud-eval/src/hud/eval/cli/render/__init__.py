"""Turning jobs, runs and progress into text for a terminal."""
