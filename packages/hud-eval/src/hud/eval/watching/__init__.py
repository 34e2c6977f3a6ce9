"""Seeing what a rollout shows: live, and as a video."""
